"""How fast a loader runs on some data."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from feedline.datasets.dataset import Dataset
from feedline.loader.loader import Loader

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]

_LATER_EPOCHS = 3
_WARMING_SAMPLES = 64


@dataclass(frozen=True)
class Rates:
    """Images per second."""

    first_epoch: float  # with no seek index
    later_epochs: float


def silent(title: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda amount: None)


def bench(dataset: Dataset, steps: Any, progress: Progress = silent, **options: Any) -> Rates:
    """`options` are the loader's."""
    options.setdefault("shard", None)
    with Loader(dataset[:_WARMING_SAMPLES], steps, **options) as loader:
        _rate(loader, progress("Loading kernels", None))
    with Loader(dataset, steps, shuffle=True, **options | {"cache": False}) as loader:
        first = _rate(loader, progress("First epoch", len(dataset)))
    with Loader(dataset, steps, shuffle=True, **options) as loader:
        _rate(loader, progress("Indexing", len(dataset)))
        later = [
            _rate(loader, progress("Later epochs", len(dataset))) for _ in range(_LATER_EPOCHS)
        ]
    return Rates(first, statistics.median(later))


def _rate(loader: Loader, bar: AbstractContextManager[Callable[[int], None]]) -> float:
    with bar as advance:
        done, start = 0, time.perf_counter()
        for batch in loader:
            done += len(batch["index"])
            advance(len(batch["index"]))
        return done / (time.perf_counter() - start)
