"""Time and memory to open annotations of the size of COCO's train2017, beside pycocotools.

Each figure comes from a new process. Times count from after its imports, and memory is the whole
process's.
"""

import json
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout

import numpy as np

from benchmarks.harness import Measure, resident_megabytes

IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80
HEIGHT, WIDTH = 480, 640
FILE = "annotations/instances_train2017.json"

_SHAPES, _LINKS = 5000, 50_000  # different outlines, and hard links that one file can have


def shape(generator):
    """The text of one object. As in COCO, 1% are crowds, and an outline has about 25 points."""
    corner, size = generator.uniform(0, 300, 2).round(2), generator.uniform(8, 180, 2).round(2)
    crowd = generator.random() < 0.01
    if crowd:
        edges = np.sort(generator.choice(HEIGHT * WIDTH, 700, replace=False))
        counts = np.diff(edges, prepend=0, append=HEIGHT * WIDTH).tolist()
        mask = {"counts": counts, "size": [HEIGHT, WIDTH]}
    else:
        points = corner + size * generator.random((generator.integers(4, 47), 2))
        mask = [points.round(2).ravel().tolist()]
    area, box = size.prod() * generator.random(), [*corner, *size]
    return json.dumps({"segmentation": mask, "area": area, "iscrowd": int(crowd), "bbox": box})


def generate(folder):
    """As in COCO, the annotations are not in the order of their images."""
    from tests.support.images import encoded, photo

    generator = np.random.default_rng(0)
    (folder / "annotations").mkdir()
    (folder / "train2017").mkdir()
    images = []
    for number in range(IMAGES):
        name, original = f"{number:012}.jpg", folder / f"{number // _LINKS}.jpg"
        if number % _LINKS == 0:
            original.write_bytes(encoded(photo(HEIGHT, WIDTH)))
        os.link(original, folder / "train2017" / name)
        notes = {"license": 3, "date_captured": "2013-11-14 11:18:45", "flickr_url": "x" * 60}
        size = {"height": HEIGHT, "width": WIDTH}
        images.append({"id": number, "file_name": name, "coco_url": "x" * 56, **size, **notes})
    categories = [{"id": number + 1, "name": f"class {number}"} for number in range(CLASSES)]
    shapes = [shape(generator)[:-1].replace(", ", ",") for _ in range(_SHAPES)]
    draws = generator.integers((_SHAPES, IMAGES, CLASSES), size=(OBJECTS, 3)).tolist()
    with open(folder / FILE, "w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.writelines(
            ("," if number else ', "annotations": [')
            + f'{shapes[kind]},"image_id": {image},"category_id": {label + 1},"id": {number}}}'
            for number, (kind, image, label) in enumerate(draws)
        )
        file.write("]}")


def cost_of(opening):
    start, processor = time.perf_counter(), time.process_time()
    held = opening()
    times = time.perf_counter() - start, time.process_time() - processor
    found = *times, resident_megabytes(peak=True), resident_megabytes()
    del held
    return "{:.2f} s ({:.2f} s of processor), peak {:,.0f} MB, then {:,.0f} MB".format(*found)


def ours(path, cache, instances):
    from feedline import open

    return cost_of(lambda: open(path, cache=cache, instances=instances))


def theirs(path):
    from pycocotools.coco import COCO

    with redirect_stdout(None):
        return cost_of(lambda: COCO(path))


def opening(setup):
    path, cache = setup.made("coco-size", generate) / FILE, setup.work / "coco-size-cache"
    shutil.rmtree(cache / "listings", ignore_errors=True)
    lines = [f"{IMAGES:,} images, {OBJECTS:,} objects, {path.stat().st_size / 1e6:.0f} MB"]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        lines.append(f"pycocotools: {pool.submit(theirs, path).result()}")
        for what, instances in (("boxes", False), ("instances", True)):
            for when in ("first", "reopened"):
                cost = pool.submit(ours, path, cache, instances).result()
                lines.append(f"{what}, {when}: {cost}")
    return "\n    ".join(lines)


JOBS = [Measure("coco-size", opening)]
