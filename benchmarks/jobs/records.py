"""The ImageNet training job from shards: on disk, in a bucket, and ten million records of them."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks import peers
from benchmarks.harness import Measure, Race, epochs_of, images_per_second

SHARD_MB = 16
MANY_SHARDS, RECORDS_EACH = 4000, 2500
DELAY = 0.03


def shards(setup, format):
    def make(folder):
        import feedline as fl
        from feedline.datasets.packing import pack

        files = setup.files()
        pack(fl.open(files, label=list(range(len(files)))), folder, format, SHARD_MB)

    return setup.made(f"shards-{format}", make)


def loader(setup, source, batch=256, **options):
    import feedline as fl

    dataset, steps = fl.open(source, **options), fl.recipes.imagenet(train=True)
    cache = options.get("cache")
    return fl.Loader(dataset, steps, batch, shuffle=True, threads=setup.threads, cache=cache)


def ours(format):
    return lambda setup: epochs_of(loader(setup, shards(setup, format)))


def from_folder(setup):
    return epochs_of(loader(setup, setup.photos))


def tf_data(setup):
    import tensorflow as tf

    def read(record):
        features = {
            "image/encoded": tf.io.FixedLenFeature([], tf.string),
            "image/class/label": tf.io.FixedLenFeature([], tf.int64),
        }
        return tf.io.parse_single_example(record, features)["image/encoded"]

    paths = [str(path) for path in shards(setup, "tfrecord").glob("*.tfrecord")]
    records = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    records = records.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=setup.threads)
    source = records.shuffle(1000), read
    return peers.tf_data(setup.files() * 3, True, setup.threads, source=source)


def webdataset(setup):
    import torch
    import webdataset as wds
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()]
    steps = T.Compose([*steps, T.Normalize(peers.MEAN, peers.STD)])
    paths = [str(path) for path in shards(setup, "webdataset").glob("*.tar")]
    samples = wds.WebDataset(paths, resampled=True, shardshuffle=False).shuffle(500)
    samples = samples.decode("pil").to_tuple("jpg;png", "cls").map_tuple(steps, None)
    # One endless iterator, so that workers do not start and drain at every epoch.
    batches = iter(
        torch.utils.data.DataLoader(samples.batched(peers.BATCH), None, num_workers=setup.threads)
    )
    return lambda: sum(len(next(batches)[0]) for _ in range(10))


def serve(files, ready):
    from tests.support.bucket import Bucket

    bucket = Bucket()
    bucket.put({name: path.read_bytes() for name, path in files.items()})
    bucket.delay = DELAY
    ready.send(bucket.options)
    ready.recv()


@contextmanager
def bucket_of(files):
    """moto's S3 server on loopback, in another process on the same cores."""
    import moto  # noqa: F401

    from tests.support.bucket import ENVIRONMENT

    os.environ.update(ENVIRONMENT)
    here, there = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(files, there))
    server.start()
    there.close()
    try:
        yield here.recv()
    finally:
        server.kill()


def in_a_bucket(format, setup):
    import s3fs

    from tests.support.bucket import BUCKET

    folder = shards(setup, format) if format else setup.photos
    paths = sorted(folder.iterdir()) if format else setup.files()
    count = len(setup.files())
    local = images_per_second(lambda setup: epochs_of(loader(setup, folder)), setup)

    def rate(work):
        start = time.perf_counter()
        work()
        return count / (time.perf_counter() - start)

    with bucket_of({p.name: p for p in paths}) as options, tempfile.TemporaryDirectory() as cache:
        system, url = s3fs.S3FileSystem(**options), f"s3://{BUCKET}"
        remote = partial(loader, setup, url, storage_options=options, cache=cache)
        with tempfile.TemporaryDirectory() as other:  # loads the kernels that scan and copy
            epochs_of(loader(setup, f"file://{folder}", cache=other))()
        with ThreadPoolExecutor(32) as pool:
            names = system.ls(BUCKET)
            sent = rate(lambda: sum(map(len, pool.map(system.cat_file, names))))
        start = time.perf_counter()
        opened = remote()
        opening, first = time.perf_counter() - start, rate(epochs_of(opened))
        later = images_per_second(lambda setup: epochs_of(remote()), setup)
        uncopied = rate(epochs_of(remote(copy_gb=0)))
    return (
        f"local {local:,.0f} images/s; with {DELAY * 1000:.0f} ms a request: later epochs "
        f"{later:,.0f} ({later / local:.0%}), the first {first:,.0f} after {opening:.1f} s to "
        f"open, without a copy {uncopied:,.0f}; s3fs alone downloads {sent:,.0f}"
    )


def generated(setup, format):
    """Many shards, which are links to one of small images."""

    def make(folder):
        import feedline as fl
        from feedline.datasets.packing import pack
        from tests.support.images import encoded, photo

        images = [encoded(photo(16, 16, seed=n)) for n in range(RECORDS_EACH)]
        dataset = fl.open(images, label=[n % 1000 for n in range(RECORDS_EACH)])
        (first,) = pack(dataset, folder, format).shards
        for n in range(MANY_SHARDS):
            os.link(first, folder / f"{n:04}{first.suffix}")
        first.unlink()

    return setup.made(f"generated-{format}", make)


def ten_million(format, setup):
    program = """if True:
        import resource, sys, time, feedline as fl
        from benchmarks.harness import resident_megabytes
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        start = time.perf_counter()
        data = fl.open(sys.argv[1])
        each = (time.perf_counter() - start) / len(data) * 1e6
        next(iter(fl.Loader(data, fl.recipes.imagenet(train=True), 256, shuffle=True)))
        peak = resident_megabytes(peak=True)
        print(f"{len(data):,} samples opened at {each:.2f} us each, {peak:.0f} MB at most", end="")
    """
    folder, cache = generated(setup, format), setup.work / "generated-cache"

    def first_batch(source):
        start, environment = time.perf_counter(), os.environ | {"FEEDLINE_CACHE": str(cache)}
        command = [sys.executable, "-c", program, source]
        words = subprocess.check_output(command, env=environment, text=True)
        return f"{time.perf_counter() - start:.1f} s ({words})"

    shutil.rmtree(cache / "listings", ignore_errors=True)
    first_batch(folder / "000*")  # for the kernels
    shutil.rmtree(cache / "listings")
    return (
        f"{MANY_SHARDS:,} shards with 256 open files allowed; from starting Python to the first "
        f"batch {first_batch(folder)}, and when reopened {first_batch(folder)}"
    )


JOBS = [
    Race("tfrecord", ours("tfrecord"), {"feedline, folder": from_folder, "tf.data": tf_data}),
    Race("tar", ours("webdataset"), {"feedline, folder": from_folder, "webdataset": webdataset}),
    Measure("bucket-tfrecord", partial(in_a_bucket, "tfrecord")),
    Measure("bucket-tar", partial(in_a_bucket, "webdataset")),
    Measure("bucket-files", partial(in_a_bucket, None)),
    Measure("ten-million-tfrecord", partial(ten_million, "tfrecord")),
    Measure("ten-million-tar", partial(ten_million, "webdataset")),
]
