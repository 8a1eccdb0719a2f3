"""A folder of photos to normalised float32 batches of 256: its speed, start-up and memory."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace

from benchmarks.harness import Measure, Race, epochs_of, images_per_second, resident_megabytes
from benchmarks.peers import imagenet_peers


def loader(setup, train=True, interpolation="bilinear", **options):
    import feedline as fl

    steps = fl.recipes.imagenet(train, interpolation=interpolation)
    return fl.Loader(fl.open(setup.photos), steps, 256, train, threads=setup.threads, **options)


def later_epochs(train, interpolation="bilinear", **options):
    return lambda setup: epochs_of(loader(setup, train, interpolation, **options))


def without_a_cache(setup):
    """Every epoch is a new loader's first."""
    return lambda: epochs_of(loader(setup, train=False, cache=False))()


def beside_a_busy_thread(setup):
    """The start and end of a pass wait for the GIL too, so short passes lose more."""
    setup, done = replace(setup, threads=1), threading.Event()

    def rates():
        return [images_per_second(later_epochs(True, epochs=count), setup) for count in (1, 10)]

    def spin():
        while not done.is_set():
            sum(range(1000))

    alone = rates()
    threading.Thread(target=spin).start()
    short, long = (beside / rate for beside, rate in zip(rates(), alone, strict=True))
    done.set()
    return f"one thread keeps {short:.0%} in passes of one epoch, and {long:.0%} in passes of ten"


def start_up(setup):
    first_batch = (
        f"import feedline as fl; data = fl.open({str(setup.photos)!r}); "
        "next(iter(fl.Loader(data, fl.recipes.imagenet(train=True), 256, shuffle=True)))"
    )
    with tempfile.TemporaryDirectory() as cache:

        def seconds(code):
            start, environment = time.perf_counter(), os.environ | {"FEEDLINE_CACHE": cache}
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            return time.perf_counter() - start

        cold, warm = seconds(first_batch), min(seconds(first_batch) for _ in range(3))
        importing = seconds("import feedline")
    return f"import {importing:.2f} s; first batch {cold:.1f} s on a new machine, then {warm:.2f} s"


def memory(setup):
    batches, seen = loader(setup), []
    for _ in range(100):
        for batch in batches:
            size = batch["image"].nbytes / len(batch["image"]) * 256 / 1e6
        seen.append(resident_megabytes())
    return (
        f"{seen[9]:.0f} MB after 10 epochs, {seen[99]:.0f} after 100, "
        f"{resident_megabytes(peak=True):.0f} at most; a batch is {size:.0f} MB"
    )


def index_size(setup):
    with tempfile.TemporaryDirectory() as cache:
        epochs_of(loader(setup, cache=cache))()
        walk = os.walk(os.path.join(cache, "seek"))
        index = sum(
            os.path.getsize(os.path.join(at, name)) for at, _, names in walk for name in names
        )
    return f"{index / sum(path.stat().st_size for path in setup.files()):.2%} of the data"


JOBS = [
    Race("imagenet-train", later_epochs(True), imagenet_peers(True)),
    Race("imagenet-eval", later_epochs(False), imagenet_peers(False)),
    Race("imagenet-no-cache", without_a_cache, imagenet_peers(False)),
    Race("bicubic", later_epochs(True, "bicubic"), {"feedline, bilinear": later_epochs(True)}),
    Measure("busy-thread", beside_a_busy_thread),
    Measure("start-up", start_up),
    Measure("memory", memory),
    Measure("index-size", index_size),
]
