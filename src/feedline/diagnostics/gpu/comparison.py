"""Runs the same requests on the GPU and on the CPU."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from feedline.cuda.self_test import close
from feedline.datasets.dataset import Dataset
from feedline.diagnostics.viewing import random_keys
from feedline.engine.engine import Engine
from feedline.engine.stats import Stats
from feedline.runtime.request import BatchRequest
from feedline.transforms.base import StepsLike
from feedline.type_hints import DtypeLike, Layout

if TYPE_CHECKING:
    from torch import Tensor


class Failed(Exception):
    """A check did not hold."""


def engine_on(
    device: str,
    dataset: Dataset,
    steps: StepsLike,
    dtype: DtypeLike | None = None,
    layout: Layout | None = None,
) -> Engine:
    """An engine that starts with no seek index, and leaves none in the user's cache."""
    return Engine(dataset, steps, device=device, dtype=dtype, layout=layout, index_cache=False)


def requests(dataset: Dataset, batch_size: int, count: int) -> Iterator[BatchRequest]:
    """Batches that go round the dataset, with new draws each time."""
    for number in range(count):
        indices = (number * batch_size + np.arange(batch_size)) % len(dataset)
        yield BatchRequest(indices, random_keys(batch_size, number))


def require_gpu(stats: Stats) -> None:
    """Fails if the CPU did the work, since its batches would pass every other check."""
    if stats.gpu_fallback:
        raise Failed(f"the CPU made the batches, because {stats.gpu_fallback}")
    if stats.ran_on_cpu:
        raise Failed(f"the CPU ran {', '.join(stats.ran_on_cpu)}")


def compare(
    device: str,
    dataset: Dataset,
    steps: StepsLike,
    batch_size: int,
    passes: int = 1,
    dtype: DtypeLike | None = None,
    layout: Layout | None = None,
) -> Stats:
    """Each pass is one batch. Returns the GPU's statistics."""
    gpu, cpu = (engine_on(name, dataset, steps, dtype, layout) for name in (device, "cpu"))
    for request in requests(dataset, batch_size, passes):
        (made,), (wanted,) = gpu.run([request]), cpu.run([request])
        require_gpu(gpu.stats)
        if list(map(str, made.errors)) != list(map(str, wanted.errors)):
            raise Failed("other files are refused than on the CPU")
        for field, values in wanted.batch.items():
            if not close(_array(made.batch[field]), _array(values)):
                raise Failed(f'batch["{field}"] differs from the CPU\'s')
    return gpu.stats


def _array(tensor: "Tensor") -> np.ndarray:
    import torch

    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
