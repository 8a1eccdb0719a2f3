"""The speed and memory of the commands, and the cost of a loader's statistics."""

import statistics
import subprocess
import sys
import time
import tracemalloc
from functools import partial

from benchmarks.harness import Measure, epochs_of
from benchmarks.jobs.listing import generate

REPEATS = 5


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def command(*arguments):
    line = [sys.executable, "-m", "feedline", *map(str, arguments)]
    run = partial(subprocess.run, line, check=True, capture_output=True)
    run()
    return f"{statistics.median(seconds_of(run) for _ in range(REPEATS)):.2f} s"


def preview(setup):
    folder = setup.made("million", generate) / "images"
    return command("preview", folder, "-o", setup.work / "preview.png", "--overwrite")


def rates(setup, frames=False):
    import feedline as fl
    from feedline.diagnostics.check import Report
    from feedline.diagnostics.survey import Survey

    data, steps, batch = fl.open(setup.photos), fl.recipes.imagenet(train=True), 100
    if frames:
        images, masks = (setup.files(setup.frames() / n) * 8 for n in ("train_img", "train_label"))
        data, steps, batch = fl.open(images, mask=masks), fl.recipes.segmentation(train=True), 8
    survey = partial(Survey, data, threads=setup.threads)
    runs = {
        "first epoch": lambda: epochs_of(
            fl.Loader(data, steps, batch, shuffle=True, threads=setup.threads, cache=False)
        )(),
        "check": lambda: Report(("data", survey())),
        "stats": lambda: survey(mean_size=(0, 0)),
        "stats with a mean image": lambda: survey(mean_size=(224, 224)),
    }
    list(fl.Loader(data, steps, batch))  # takes the kernels from the cache
    rounds = [[seconds_of(run) for run in runs.values()] for _ in range(REPEATS)]
    times = map(statistics.median, zip(*rounds, strict=True))
    return ", ".join(f"{n} {len(data) / t:,.0f}/s" for n, t in zip(runs, times, strict=True))


def memory(setup):
    import feedline as fl
    from feedline.diagnostics.check import Report
    from feedline.diagnostics.survey import Survey

    data, peaks = fl.open(setup.made("million", generate) / "images"), []
    for part in (data[:10], data[:20_000], data[:120_000]):
        tracemalloc.start()
        Report(("data", Survey(part, threads=setup.threads)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return f"{(peaks[2] - peaks[1]) / 100_000:.0f} bytes a sample"


def statistics_cost(setup):
    """Statistics cannot be turned off, so their parts are timed and set against an epoch's time."""
    import timeit

    import feedline as fl
    from feedline.engine.stats import PassClock, Stats

    loader = fl.Loader(fl.open(setup.photos), fl.recipes.imagenet(train=True), 32, threads=1)
    epoch = epochs_of(loader)
    epoch()
    whole, stats = min(seconds_of(epoch) for _ in range(REPEATS)), PassClock(Stats())
    clock = timeit.timeit(time.perf_counter, number=10_000) / 10_000
    share = timeit.timeit(partial(stats.share_rest, loader.stats.seconds), number=1000) / 1000
    # A row reads the clock 5 times. A job's counting is allowed 20 times what its sharing takes.
    cost = 5 * clock * len(loader.dataset) + 20 * share * len(loader)
    return f"about {cost / whole:.2%} of an epoch"


JOBS = [
    Measure("help", lambda setup: command("--help")),
    Measure("preview-million", preview),
    Measure("check-and-stats", rates),
    Measure("check-and-stats-png", partial(rates, frames=True)),
    Measure("check-memory", memory),
    Measure("statistics-cost", statistics_cost),
]
