"""The ImageNet training job on other files, batch sizes, thread counts and vector widths."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace

from benchmarks import inputs, peers
from benchmarks.harness import Measure, Race, epochs_of, images_per_second, resident_megabytes
from benchmarks.peers import ANY_FORMAT, BATCH, PEERS, imagenet_peers


def ours(files=None, batch=256, threads=None, least=1000, before=()):
    def start(setup):
        import feedline as fl

        paths = setup.files(files and files(setup))
        data = fl.open(paths * max(1, least // len(paths)))
        steps = [*(step() for step in before), *fl.recipes.imagenet(True)]
        return epochs_of(fl.Loader(data, steps, batch, True, threads=threads or setup.threads))

    return start


def race(name, files=None, batch=None, threads=None, least=1000, peers=PEERS, **more):
    against = imagenet_peers(True, files, batch or BATCH, threads, least, peers)
    return Race(name, ours(files, batch or 256, threads, least, **more), against)


def draft():
    from feedline import transforms

    return transforms.Decode(draft=peers.DRAFT_SIDE)


def narrower(name, cpu, features, *more):
    """Compiles our kernels as for an older processor. Peers keep all that this one has."""
    older = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    return Race(name, ours(), {"feedline, this processor": ours(), **dict(more)}, older)


def cold(contestant):
    """Without a number of threads ours adds some for slow reads, so the peers are given more."""

    def start(setup):
        epoch, paths = contestant(setup), setup.files(inputs.tenfold(setup))

        def from_storage():
            inputs.evict(paths)
            return epoch()

        return from_storage

    return start


def growth(name, files, least):
    """The cost of an image at ten times the files, or at ten times the pixels."""

    def run(setup):
        rate = images_per_second(ours(files, 16, least=least), setup)
        return f"{1e3 / rate:.3f} ms an image, {resident_megabytes(peak=True):.0f} MB at most"

    return Measure(f"growth-{name}", run)


def gil_share(setup):
    """py-spy samples whether the GIL is held, 500 times a second."""
    code = (
        "import time, feedline as fl\n"
        f"data, steps = fl.open({str(setup.photos)!r}), fl.recipes.imagenet(True)\n"
        f"batches = iter(fl.Loader(data, steps, 256, True, epochs=None, threads={setup.threads}))\n"
        "[None for _ in zip(range(20), batches)], print(flush=True)\n"
        "for _ in batches: pass"
    )
    seconds, rate = 8, 500
    with (
        tempfile.NamedTemporaryFile("r") as stacks,
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process,
    ):
        process.stdout.readline()
        options = f"record --gil --nonblocking -f raw -r {rate} -d {seconds} -p {process.pid}"
        try:
            subprocess.run(["py-spy", *options.split(), "-o", stacks.name], check=True)
        finally:
            process.kill()
        held = sum(int(line.split()[-1]) for line in stacks)
    return f"the GIL is held {held / seconds / rate:.1%} of the time by {setup.threads} threads"


TF_DATA = "tf.data", imagenet_peers(True)["tf.data"]
SSE = "+sse2,+ssse3,+sse4.1,+sse4.2,+crc32,+popcnt"

JOBS = [
    race("files-progressive", inputs.progressive),
    race("files-camera", inputs.camera, batch=16, least=32),
    race("files-camera-draft", inputs.camera, 16, least=32, peers=peers.REDUCING, before=[draft]),
    race("files-webp", inputs.webp, least=600, peers=ANY_FORMAT),
    race("files-png", inputs.png, least=600, peers=ANY_FORMAT),
    race("files-jpeg-32", inputs.jpeg_thumbnails, least=3000),
    race("files-png-32", inputs.png_thumbnails, least=3000, peers=ANY_FORMAT),
    *(race(f"batch-{size}", batch=size, least=3072) for size in (1, 8, 1024)),
    race("one-thread", threads=1),
    narrower("vectors-avx2", "haswell", f"{SSE},+avx,+avx2,+bmi,+bmi2,+lzcnt,+f16c", TF_DATA),
    narrower("vectors-128", "nehalem", SSE, TF_DATA),
    Race(
        "cold-tenfold",
        cold(lambda setup: ours(inputs.tenfold)(replace(setup, threads=None))),
        {
            f"{name} on {count} threads": cold(peer)
            for count in (os.cpu_count(), 4 * os.cpu_count())
            for name, peer in imagenet_peers(True, inputs.tenfold, threads=count).items()
        },
    ),
    growth("photos", None, 10_000),
    growth("tenfold", inputs.tenfold, 10_000),
    growth("1.2-megapixels", inputs.mosaics((1280, 952), 32), 1024),
    growth("12-megapixels", inputs.camera, 1024),
    Measure("gil", gil_share),
]
