"""The loader that users iterate."""

import logging
from collections.abc import Iterator
from contextlib import closing
from types import TracebackType
from typing import Any, Self

import numpy as np

from feedline.cache.location import CacheOption
from feedline.datasets.dataset import Dataset
from feedline.errors import ConfigError, DataError, SampleError
from feedline.jit.kernel import kernels_in
from feedline.loader.assembly import Request
from feedline.loader.engine import Engine
from feedline.loader.stats import Stats
from feedline.order.permutation import fill_order
from feedline.transforms import arguments

_log = logging.getLogger("feedline")
_FEWEST_JUDGED = 100  # a share of fewer samples than this says little
_ORDER_ROWS = 1 << 14  # drawn in one call


class Loader:
    """Batches of a dataset after a list of steps. Each pass is the next epoch."""

    def __init__(
        self,
        dataset: Dataset,
        steps: Any,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        epochs: int | None = 1,
        threads: int | None = None,
        device: Any = None,
        dtype: Any = None,
        layout: str | None = None,
        on_error: str = "raise",
        cache: CacheOption = None,
        *,
        prefetch: int = 2,
        max_error_share: float = 0.1,
    ) -> None:
        self.dataset, self.shuffle, self.drop_last = dataset, bool(shuffle), bool(drop_last)
        self.batch_size = arguments.count("batch_size", batch_size)
        self.seed = arguments.numbers("seed", seed, (1,), int)[0]
        self.epochs = None if epochs is None else arguments.count("epochs", epochs)
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        self.max_error_share = arguments.probability("max_error_share", max_error_share)
        self._engine = Engine(
            dataset,
            steps,
            threads=threads,
            prefetch=prefetch,
            device=device,
            dtype=dtype,
            layout=layout,
            cache=cache,
        )
        if len(dataset) < (self.batch_size if drop_last and epochs == 1 else 1):
            raise ConfigError(f"A dataset of {len(dataset)} samples gives no batch.")
        self._errors: dict[int, SampleError] = {}
        self._epoch = 0

    @property
    def errors(self) -> list[SampleError]:
        """The samples that have been skipped, each once."""
        return list(self._errors.values())

    @property
    def stats(self) -> Stats:
        return self._engine.stats

    @property
    def sampler(self) -> Self:
        """For scripts that call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = arguments.count("epoch", epoch, 0)

    def __len__(self) -> int:
        if self.epochs is None:
            raise TypeError("A loader with epochs=None is endless, and has no length.")
        whole, rest = divmod(self.epochs * len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        first = self._epoch
        self._epoch += self.epochs or 1
        failed: set[int] = set()
        with closing(self._engine.run(self._requests(first))) as results:
            for result in results:
                for error in result.errors:
                    self._skip(error, failed)
                if len(result.batch["index"]):
                    yield result.batch

    def close(self) -> None:
        """Stops any pass and frees the buffers. The loader can still be used again."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _requests(self, epoch: int) -> Iterator[Request]:
        count, batch = len(self.dataset), self.batch_size
        total = self.epochs * count if self.epochs else 1 << 62
        total -= total % batch if self.drop_last else 0
        stride, same_draws = (
            max(_ORDER_ROWS // batch, 1) * batch,
            self._engine.pipeline.options.same_draws,
        )
        for start in range(0, total, stride):
            order = np.empty((2, min(stride, total - start)), np.int64)
            with kernels_in(self._engine.cache):
                first = epoch * count + start
                fill_order(self.seed, first, order.shape[1], count, self.shuffle, same_draws, order)
            for i in range(0, order.shape[1], batch):
                yield Request(*order[:, i : i + batch])

    def _skip(self, error: SampleError, failed: set[int]) -> None:
        if self.on_error == "raise":
            raise error
        if not self._errors:
            _log.warning("feedline: skipping %s: %s (see loader.errors)", error.key, error.cause)
        self._errors.setdefault(error.index, error)
        failed.add(error.index)
        count = len(self.dataset)
        too_many = len(failed) > self.max_error_share * max(count, _FEWEST_JUDGED)
        if too_many or (len(failed) == count and self.max_error_share < 1):
            raise DataError(
                f"{len(failed)} of {count} samples cannot be loaded, which is more than "
                f"max_error_share={self.max_error_share}. The last is {error.key}: {error.cause}. "
                "See loader.errors for all of them."
            ) from error
