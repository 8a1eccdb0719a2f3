"""The GPU path beside nvImageCodec and nvJPEG, and under a ResNet-50.

`gpu-staging` and `gpu-simulated` need no GPU. The peers only decode, and from bytes already in
memory, so a pipeline on them can only be slower.
"""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice

from benchmarks.harness import Measure, MissingInput, Race, epochs_of, images_per_second

BATCH = 256
_PASS_IMAGES = 50_000  # so that starting a pass's threads does not count for much
_FILES = 10_000  # A few hundred photos would stay in the processor's cache.
_READY_LOADERS = 40
# The hardware decoder's share, threads for each decoder, and decoders.
_SETTINGS = (1, 2, 1), (1, 2, 2), (0.75, 8, 2), (0.5, 8, 2), (0.5, 4, 4), (0, 15, 1)


def _torch():
    import torch

    if not torch.cuda.is_available():
        raise MissingInput("a CUDA GPU")
    return torch


def _distinct(setup):
    """Copies of the photos, each with a suffix that gives it a checksum of its own."""

    def copy(folder):
        for i, path in enumerate(islice(cycle(setup.files()), _FILES)):
            (folder / f"{i}{path.suffix}").write_bytes(path.read_bytes() + b"%d" % i)

    return setup.made("distinct", copy)


def _loader(setup, steps=None, **options):
    import feedline as fl

    _torch()
    data, steps = fl.open(_distinct(setup)), steps or fl.recipes.imagenet(train=True)
    options = {"epochs": max(_PASS_IMAGES // len(data), 1), "threads": setup.threads} | options
    return fl.Loader(data, steps, BATCH, shuffle=True, device="cuda", **options)


def _epochs_on_gpu(loader):
    def epoch():
        count = epochs_of(loader)()
        if loader.stats.gpu_fallback:
            raise RuntimeError(f"the GPU's kernels are not in use: {loader.stats.gpu_fallback}")
        return count

    return epoch


def later_epochs(setup):
    return _epochs_on_gpu(_loader(setup))


def deit(setup):
    import feedline as fl

    return _epochs_on_gpu(_loader(setup, fl.recipes.deit(train=True)))


def first_pass(setup):
    """Each loader has an empty cache, to which it writes the seek indexes."""
    caches = tempfile.TemporaryDirectory()

    def new():
        return _loader(setup, epochs=1, cache=tempfile.mkdtemp(dir=caches.name))

    later_epochs(setup)()  # loads the kernels, which are not what is timed
    ready = [new() for _ in range(_READY_LOADERS)]
    return lambda: _epochs_on_gpu(ready.pop() if ready else new())()


def _peer_files(setup):
    from PIL import Image

    files = [f for f in setup.files() if Image.open(f).mode in ("RGB", "L")]
    return (files * BATCH)[:BATCH]


def _in_threads(*jobs):
    """Each job decodes one batch."""
    torch, pool, rounds = _torch(), ThreadPoolExecutor(len(jobs)), 20

    def repeat(job):
        for _ in range(rounds):
            assert all(image is not None for image in job())
            torch.cuda.current_stream().synchronize()
        return rounds * BATCH

    return lambda: sum(pool.map(repeat, jobs))


def nvjpeg(setup):
    from torchvision.io import decode_jpeg, read_file

    data = [read_file(str(path)) for path in _peer_files(setup)]
    return _in_threads(lambda: decode_jpeg(data, mode="RGB", device="cuda"))


def nvimagecodec(share, threads, decoders):
    def start(setup):
        from nvidia import nvimgcodec as nv
        from PIL import Image
        from torchvision.transforms import RandomResizedCrop

        _torch()
        files, kind = _peer_files(setup), nv.BackendKind
        data, regions = [path.read_bytes() for path in files], []
        for path in files:
            y, x, h, w = RandomResizedCrop.get_params(Image.open(path), (0.08, 1), (3 / 4, 4 / 3))
            regions.append(nv.Region(y, x, y + h, x + w))
        backends = [nv.Backend(kind.HW_GPU_ONLY, load_hint=share)] if share else []
        backends += [nv.Backend(k) for k in (kind.GPU_ONLY, kind.HYBRID_CPU_GPU, kind.CPU_ONLY)]
        options = ":enable_roi_fancy_upsampling=1"  # without it, crops leave the fast back ends

        def job():
            """A stream has a position, so two decoders cannot share one."""
            whole, decoder = (
                list(map(nv.CodeStream, data)),
                nv.Decoder(0, threads, backends, options),
            )
            crops = [s.get_sub_code_stream(region=r) for s, r in zip(whole, regions, strict=True)]
            return lambda kept=(data, whole): decoder.decode(crops)

        return _in_threads(*[job() for _ in range(decoders)])

    return start


def gpu_time(setup):
    """On one thread, so that kernels never overlap."""
    torch, epoch = _torch(), later_epochs(replace(setup, threads=1))
    epoch()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        images = epoch()
    times = {
        e.key: e.device_time_total / images for e in profile.key_averages() if e.device_time_total
    }
    kernels = sum(spent for name, spent in times.items() if not name.startswith("Memcpy"))
    parts = ", ".join(f"{name[:24]} {spent:.2f}" for name, spent in times.items())
    return f"{kernels:.1f} us an image in kernels on {torch.cuda.get_device_name()} ({parts})"


def gpu_memory(setup):
    torch, epoch, peaks = _torch(), later_epochs(setup), []
    for _ in range(5):
        torch.cuda.reset_peak_memory_stats()
        epoch()
        peaks.append(f"{torch.cuda.max_memory_allocated() / 1e6:.0f}")
    held = 2 * BATCH * 3 * 224 * 224 * 4 / 1e6
    return f"{', '.join(peaks)} MB at most after each pass, with {held:.0f} of delivered batches"


def resnet50(constant):
    def start(setup):
        import torchvision

        torch, steps = _torch(), 40
        torch.backends.cudnn.benchmark = True
        model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
        optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        form = {"dtype": "bfloat16", "layout": "channels_last", "drop_last": True}
        batches = iter(_loader(setup, epochs=None, threads=2, **form))
        for _ in range(_FILES // BATCH + 1):
            first = next(batches)

        def epoch():
            for _ in range(steps):
                batch = first if constant else next(batches)
                with torch.autocast("cuda", torch.bfloat16):
                    scores = model(batch["image"])
                    loss = torch.nn.functional.cross_entropy(scores, labels)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            torch.cuda.synchronize()
            return steps * BATCH

        labels = torch.randint(1000, (BATCH,), device="cuda")
        return epoch

    return start


def staging(setup):
    """One thread's work for each image, which bounds the rate per core. It needs no GPU."""
    import numpy as np
    import torch

    import feedline as fl
    from feedline.codecs.seek_store import SeekStore
    from feedline.cuda.backend import GpuBackend
    from feedline.cuda.device import Device
    from feedline.engine.engine import Engine
    from feedline.runtime.request import BatchRequest
    from feedline.runtime.rows import Rows
    from feedline.runtime.workspace import Runtime

    data, steps = fl.open(setup.photos), fl.recipes.imagenet(train=True)
    epochs_of(fl.Loader(data, steps, BATCH))()
    engine, device, found = Engine(data, steps), Device(torch.device("cpu")), []
    for name, store in (("later", engine.seek_store), ("first", SeekStore(None, b"empty"))):
        runtime, rounds = Runtime(engine.pipeline, data.schema, store.address), []
        backend = GpuBackend(runtime, device)
        store.open()
        for seed in range(6):
            with runtime.workspace() as workspace:
                began = time.thread_time()
                for rows in np.split(np.arange(len(data)), range(BATCH, len(data), BATCH)):
                    request = BatchRequest(rows, rows + seed * len(data))
                    backend.start(Rows(runtime, [request], data), 0).work(workspace)
                rounds.append((time.thread_time() - began, workspace.take_counts().seconds))
        store.close()
        seconds, stages = min(rounds, key=lambda timed: timed[0])
        parts = ", ".join(f"{stage} {1e6 * s / len(data):.0f}" for stage, s in stages.items())
        found.append(f"{name} epoch {1e6 * seconds / len(data):.0f} us an image ({parts})")
    return "; ".join(found)


def _indexed_by_the_cpu(setup):
    """The simulation cannot find seek indexes, so it leaves out files too small to have one."""
    import feedline as fl
    from feedline.codecs.jpeg.baseline import SHORTEST_INDEXED_SCAN

    def scan_bytes(path):
        from_header = path.read_bytes().rpartition(b"\xff\xda")[2]
        return len(from_header) - int.from_bytes(from_header[:2])

    data = fl.open([str(f) for f in setup.files() if scan_bytes(f) >= SHORTEST_INDEXED_SCAN])
    epochs_of(fl.Loader(data, fl.recipes.imagenet(train=True), BATCH))()
    return data


def simulated(setup):
    """The real loader and launcher, with the GPU replaced by its time."""
    import torch

    import feedline as fl
    from benchmarks import simulated_gpu

    data, steps = _indexed_by_the_cpu(setup), fl.recipes.imagenet(train=True)
    simulated_gpu.install()
    options = {"epochs": max(_PASS_IMAGES // len(data), 1), "threads": setup.threads}
    epoch = _epochs_on_gpu(fl.Loader(data, steps, BATCH, True, device="interpreter", **options))
    alone, done = images_per_second(lambda _: epoch, setup), threading.Event()

    def small_calls(values):
        while not done.is_set():
            values.add_(1)

    thread = threading.Thread(target=small_calls, args=(torch.zeros(8),))
    thread.start()
    try:
        beside = images_per_second(lambda _: epoch, setup)
    finally:
        done.set()
        thread.join()
    return f"a simulation: {alone:,.0f} images/s alone, and {beside:,.0f} beside small torch calls"


PEERS = {"nvJPEG": nvjpeg} | {
    "nvImageCodec {}, {}x{}".format(*setting): nvimagecodec(*setting) for setting in _SETTINGS
}

JOBS = [
    Race("gpu-train", later_epochs, PEERS),
    Race("gpu-one-thread", lambda setup: later_epochs(replace(setup, threads=1)), {}),
    Race("gpu-first-pass", first_pass, PEERS),
    Race("gpu-deit", deit, {}),
    Race("gpu-resnet50", resnet50(False), {"a constant batch": resnet50(True)}),
    Measure("gpu-time", gpu_time),
    Measure("gpu-memory", gpu_memory),
    Measure("gpu-staging", staging),
    Measure("gpu-simulated", simulated),
]
