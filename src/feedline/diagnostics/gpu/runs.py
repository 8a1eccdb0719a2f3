"""Watches whole passes on a real GPU: their streams, their memory and their speed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from feedline import recipes
from feedline import transforms as T
from feedline.cuda.device import open_device
from feedline.datasets.dataset import Dataset
from feedline.datasets.open import open
from feedline.diagnostics.bench import bench, write_sample
from feedline.diagnostics.gpu.comparison import Failed, engine_on, requests, require_gpu
from feedline.distributed.cores import fair_share
from feedline.type_hints import Batch

_BATCH = 256
_IMAGE_BYTES = 3 * 224 * 224 * 4
_MEMORY_BATCHES, _MEMORY_IMAGES = (256, 32, 256, 32), 12_800
_MOST_BYTES = 1.3e9  # beyond the batch that a loop holds and the one that it is being given


@contextmanager
def _sample(device: str) -> Iterator[Dataset]:
    """Also makes the device the current one."""
    with tempfile.TemporaryDirectory() as folder, torch.cuda.device(open_device(device).place):
        yield open(write_sample(Path(folder)), cache=False)


def streams(device: str) -> str:
    """A busy model reads each batch long after its loop has let go of it."""
    steps, size, count = [T.RandomResizedCrop(96), T.RandomHorizontalFlip()], 64, 60

    def digest(batch: Batch) -> torch.Tensor:
        return batch["image"].sum((1, 2, 3), dtype=torch.int64) * 8 + batch["label"]

    with _sample(device) as dataset:
        on_cpu = engine_on("cpu", dataset, steps).run(requests(dataset, size, count))
        wanted = torch.stack([digest(result.batch) for result in on_cpu])
        weights, behind = torch.randn(4096, 4096, device="cuda"), 0
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            engine, digests = engine_on(device, dataset, steps), []
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for result in engine.run(requests(dataset, size, count)):
                    behind += not stream.query()
                    for _ in range(4):
                        weights @ weights
                    digests.append(digest(result.batch))
                made = torch.stack(digests).cpu()
            require_gpu(engine.stats)
            if not torch.equal(made, wanted):
                raise Failed("a batch changed before the model had read it")
    if not behind:
        raise Failed("the model was never behind the loader, so nothing was tested")
    return f"{2 * count} batches were intact, {behind} of them given while the model was busy"


def memory(device: str) -> str:
    """Checks the peak of GPU memory in several passes, and that closing frees all of it."""
    with _sample(device) as dataset:
        engine = engine_on(device, dataset, recipes.imagenet(train=True))
        engine.close()
        before, peaks = torch.cuda.memory_allocated(), []
        for size in _MEMORY_BATCHES:
            torch.cuda.reset_peak_memory_stats()
            # Like any loop, this holds each batch until it has the next.
            sum(1 for _ in engine.run(requests(dataset, size, _MEMORY_IMAGES // size)))
            peaks.append(torch.cuda.max_memory_allocated() - before - 2 * size * _IMAGE_BYTES)
        engine.close()
        left = torch.cuda.memory_allocated() - before
    require_gpu(engine.stats)
    found = ", ".join(f"{peak / 1e6:,.0f}" for peak in peaks)
    found += f" MB beyond two delivered batches, in passes with batches of {_MEMORY_BATCHES}"
    if max(peaks) > _MOST_BYTES:
        raise Failed(f"{found}; the bound is {_MOST_BYTES / 1e6:,.0f}")
    if left > 0:
        raise Failed(f"{found}; {left:,} bytes are still held after closing")
    return found


def threads(device: str) -> str:
    """Measures the speed at several numbers of threads."""
    most, rates = fair_share(), []
    with _sample(device) as dataset:
        for count in sorted({most, *(2**power for power in range(most.bit_length()))}):
            steps = recipes.imagenet(train=True)
            later = bench(dataset, steps, _BATCH, 1, threads=count, device=device).later_epochs
            require_gpu(later.stats)
            if later.stats.decoded_on_gpu < later.stats.samples:
                raise Failed("the CPU decoded some of the images")
            rates.append(f"{count}: {later.rate:,.0f}")
    return f"images/s in later epochs, by threads. {'; '.join(rates)}"
