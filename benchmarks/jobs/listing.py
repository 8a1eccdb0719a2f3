"""Time and memory to open a million files, and a list of ten million samples.

Each figure comes from a new process, and counts from after its imports.
"""

import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.harness import Measure, resident_megabytes

CLASSES, PER_CLASS, REPEATS = 1000, 1000, 10


def generate(folder):
    """Hard links with names as long as ImageNet's, in class folders and in one flat folder."""
    from tests.support.images import encoded, photo

    lines = []
    (folder / "flat").mkdir()
    for label in range(CLASSES):
        synset, original = f"n{label:08}", folder / f"{label}.jpg"
        original.write_bytes(encoded(photo(48, 64, seed=label)))
        (folder / "images" / synset).mkdir(parents=True)
        for name in (f"{synset}_{i:05}.JPEG" for i in range(PER_CLASS)):
            os.link(original, folder / "images" / synset / name)
            os.link(original, folder / "flat" / name)
            lines.append(f"{synset}/{name} {label}\n")
    with open(folder / "list.txt", "w") as file:
        for _ in range(REPEATS):
            file.writelines(lines)


def first_batch(source, cache, **arguments):
    from feedline import Loader, open, recipes

    before, start = resident_megabytes(), time.perf_counter()

    def cost():
        memory = resident_megabytes(peak=True) - before
        return f"{time.perf_counter() - start:.2f} s and {memory:.0f} MB"

    dataset = open(source, cache=cache, **arguments)
    opened = cost()
    with Loader(dataset, recipes.imagenet(train=True), 256, shuffle=True, cache=cache) as loader:
        next(iter(loader))
        return f"{len(dataset):,} samples in {opened}, or {cost()} with a first batch"


def opening(name, setup):
    folder, cache = setup.made("million", generate), setup.work / "million-cache"
    arguments = {"root": folder / "images"} if name.endswith(".txt") else {}
    shutil.rmtree(cache / "listings", ignore_errors=True)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        pool.submit(first_batch, folder / "images" / f"n{0:08}", cache).result()  # for the kernels
        first, again = (
            pool.submit(first_batch, folder / name, cache, **arguments).result() for _ in range(2)
        )
    return f"first {first}; reopened {again}"


JOBS = [
    Measure("million-files", partial(opening, "images")),
    Measure("million-files-flat", partial(opening, "flat")),
    Measure("ten-million-list", partial(opening, "list.txt")),
]
