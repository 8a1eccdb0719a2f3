"""What a dataset hands to the loader for one job."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.datasets.mask_tables import MaskTable
from feedline.storage import spans


class Samples:
    """Some samples of a dataset, one to a row. Making one never waits for storage.

    The loader calls `prepare` if `needs_preparing`, has kernels read each row's spans (perhaps more
    than once), and then asks for the columns of the rows that loaded.
    """

    # Preparing takes the GIL, so layouts that kernels can read unaided leave this off.
    needs_preparing = False
    # Whether `columns` runs users' functions, and so belongs in one of the loader's threads.
    slow_columns = False

    def __init__(self, images: np.ndarray, masks: np.ndarray | None = None) -> None:
        self.images, self.masks = images, masks  # arrays of `SPAN`
        self.failures: dict[int, str] = {}  # the cause, for rows that cannot be loaded
        # Each table, with the rows whose masks must go through it; other masks stay as stored.
        self.mask_tables: list[tuple[MaskTable, np.ndarray]] = []

    def prepare(self, start: int, stop: int) -> None:
        """Fills the spans of these rows, or their `failures`. Threads call it on disjoint rows."""

    def release(self, start: int, stop: int) -> None:
        """Drops the bytes that `prepare` fetched for these rows, whose spans have been read."""

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        """The label and the other fields of these rows: arrays, or lists of objects."""
        return {}

    def explain(self, row: int, problem: int) -> str:
        """Words for a span's `problem`."""
        if problem == spans.CUT_SHORT:
            return "the file ends before this sample does"
        if problem == spans.TOO_LARGE:
            return f"it is larger than the limit of {spans.MAX_BYTES:,} bytes"
        if problem == spans.CHANGED:
            return "the file has changed since the dataset was opened"
        return f"it cannot be read: {os.strerror(problem)}"

    def close(self) -> None:
        """Abandons any reads that are still in flight."""


class EditedSamples(Samples):
    """Other samples, whose columns go through `edit` with their indices."""

    def __init__(
        self,
        inner: Samples,
        indices: np.ndarray,
        edit: Callable[[dict[str, Any], np.ndarray], dict[str, Any]],
    ) -> None:
        super().__init__(inner.images, inner.masks)
        self.failures, self.needs_preparing = inner.failures, inner.needs_preparing
        self.mask_tables, self.slow_columns = inner.mask_tables, inner.slow_columns
        self._inner, self._indices, self._edit = inner, indices, edit

    def prepare(self, start: int, stop: int) -> None:
        self._inner.prepare(start, stop)

    def release(self, start: int, stop: int) -> None:
        self._inner.release(start, stop)

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        return self._edit(self._inner.columns(rows), self._indices[rows])

    def explain(self, row: int, problem: int) -> str:
        return self._inner.explain(row, problem)

    def close(self) -> None:
        self._inner.close()
