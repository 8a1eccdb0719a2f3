"""The first epoch of a new dataset, from opening it to the last batch, each time in a new process.

For both loaders, the imports are done and the files are in the page cache before the clock starts.
Feedline's kernels are compiled but not loaded, and its cache holds nothing else.
"""

import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import inputs, peers
from benchmarks.harness import Measure, epochs_of

_ROUNDS = 3
# A virtual machine may return free memory to its host, after which a first touch costs far more.
# Without this pause, the loader that imports quicker would get the last process's pages.
_PAUSE_SECONDS = 3


def ours(folder, batch, threads, cache):
    os.environ["FEEDLINE_CACHE"] = str(cache)
    from feedline import Loader, open, recipes  # The package imports each name on first use.

    def epoch():
        steps = recipes.imagenet(train=True)
        return epochs_of(Loader(open(folder), steps, batch, shuffle=True, threads=threads))()

    return rate(epoch)


def tf_data(folder, batch, threads):
    import tensorflow  # noqa: F401

    return rate(lambda: peers.tf_data([x.path for x in os.scandir(folder)], True, threads, batch)())


def rate(epoch):
    time.sleep(_PAUSE_SECONDS)
    start = time.perf_counter()
    return epoch() / (time.perf_counter() - start)


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def first_epoch(batch):
    def run(setup):
        job, compiled = (inputs.copies(setup, 6), batch, setup.threads), setup.work / "compiled"
        in_a_new_process(ours, *job, compiled)
        rates = []
        for _ in range(_ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                shutil.copytree(compiled / "kernels", Path(cache, "kernels"))
                rates.append((in_a_new_process(ours, *job, cache), in_a_new_process(tf_data, *job)))
        own, peer = map(statistics.median, zip(*rates, strict=True))
        rounds = ", ".join(f"{a:,.0f} to {b:,.0f}" for a, b in rates)
        return f"{own:,.0f} images/s, tf.data {peer:,.0f}: {own / peer:.2f}x (rounds: {rounds})"

    return run


JOBS = [
    Measure("imagenet-first-epoch", first_epoch(256)),
    Measure("imagenet-first-epoch-100", first_epoch(peers.BATCH)),
]
