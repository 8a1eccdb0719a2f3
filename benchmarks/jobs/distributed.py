"""Two ranks against one process, Ray Data against its own reader, and a billion samples."""

import atexit
import itertools
import multiprocessing
import os
import time

from benchmarks.harness import Measure, Race, resident_megabytes
from benchmarks.peers import MEAN, STD

_BATCH, _RAY_COPIES = 128, 2


def _rank(photos, cores, shard, connection):
    os.sched_setaffinity(0, cores)
    import feedline as fl

    steps = fl.recipes.imagenet(train=True)
    loader = fl.Loader(fl.open(photos), steps, _BATCH // shard[1], True, epochs=4, shard=shard)
    while connection.recv():
        connection.send(sum(int(batch["valid"].sum()) for batch in loader))


def ranks(world):
    """Processes pinned to their parts of the cores. A pass lasts until the slowest has finished."""

    def start(setup):
        cores, spawn = sorted(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
        pipes = [spawn.Pipe() for _ in range(world)]
        for rank, (_, theirs) in enumerate(pipes):
            arguments = setup.photos, cores[: setup.threads][rank::world], (rank, world), theirs
            spawn.Process(target=_rank, args=arguments, daemon=True).start()

        def epoch():
            for ours, _ in pipes:
                ours.send(True)
            return sum(ours.recv() for ours, _ in pipes)

        return epoch

    return start


def ray_job(make_table):
    """Evaluation's steps on one node, with every float32 batch brought to the driver."""

    def start(setup):
        from tests.support.ray_cluster import local_cluster

        cluster = local_cluster(setup.threads, store_bytes=2 << 30)
        cluster.__enter__()
        atexit.register(cluster.__exit__, None, None, None)
        files = [str(path) for path in setup.files()] * _RAY_COPIES

        passes = itertools.count()

        def epoch():
            batches = make_table(files, setup, next(passes) == 0).iter_batches(batch_size=None)
            return sum(len(batch["image"]) for batch in batches)

        return epoch

    return start


def feedline_table(files, setup, warming):
    import feedline as fl
    import feedline.ray

    # A bulk job meets each file once and gains nothing from an index. Warming loads the kernels.
    steps = fl.recipes.imagenet(train=False)
    return feedline.ray.read(fl.open(files), steps, cache=warming)


def torchvision_table(files, setup, warming):
    import ray.data

    def transform(row):
        from PIL import Image
        from torchvision.transforms import functional as F

        cropped = F.center_crop(F.resize(Image.fromarray(row["image"]), 256), 224)
        return {"image": F.normalize(F.to_tensor(cropped), MEAN, STD).numpy()}

    blocks = {"override_num_blocks": 4 * setup.threads}
    return ray.data.read_images(files, mode="RGB", **blocks).map(transform)


def billion(setup):
    import feedline as fl

    files = setup.files()

    class Billion:
        def __len__(self):
            return 10**9

        def __getitem__(self, i):
            return files[i % len(files)].read_bytes(), 0

    data, steps = fl.open(Billion()), fl.recipes.imagenet(train=True)
    first = fl.Loader(data, steps, 64, shuffle=True, shard=(0, 8))
    next(iter(first))
    state = first.state_dict() | {"first_epoch": 40, "epoch": 40, "position": 900_000_000}
    start = time.perf_counter()
    resumed = fl.Loader(data, steps, 64, shuffle=True, shard=(1000, 1024))
    resumed.load_state_dict(state)
    next(iter(resumed))
    seconds, peak = time.perf_counter() - start, resident_megabytes(peak=True)
    return f"{seconds:.3f} s from making the loader to its first batch; {peak:.0f} MB at most"


JOBS = [
    Race("two-ranks", ranks(2), {"feedline, one process": ranks(1)}),
    Race("ray", ray_job(feedline_table), {"read_images": ray_job(torchvision_table)}),
    Measure("billion-resume", billion),
]
