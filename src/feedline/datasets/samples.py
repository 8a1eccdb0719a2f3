"""What a dataset hands to the loader for one job."""

import os
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from feedline.datasets.core.columns import collated
from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.objects.arrays import Objects
from feedline.errors import BadSample
from feedline.storage import spans


class _Examining(threading.local):
    seconds = 0.0  # that this thread has spent on columns, which statistics keep apart from storage


examining = _Examining()


class Samples:
    """Some samples of a dataset, one to a row. Making one never waits for storage.

    The loader calls `prepare` if `needs_preparing`, has kernels read each row's spans (perhaps more
    than once), and then asks for the columns of the rows that loaded.
    """

    # Preparing takes the GIL, so layouts that kernels can read unaided leave this off.
    needs_preparing = False
    # Each row's objects, if the schema has any. They are here before any row is prepared.
    objects: Objects | None = None

    def __init__(self, *layers: np.ndarray) -> None:
        self.layers = layers  # for each layer of the schema, a `SPAN` for each row
        self.failures: dict[int, str] = {}  # the cause, for rows that cannot be loaded
        # Each table, with the rows whose masks must go through it; other masks stay as stored.
        self.mask_tables: list[tuple[MaskTable, np.ndarray]] = []

    def prepare(self, start: int, stop: int) -> None:
        """Fills the spans of these rows, or their `failures`. Threads call it on disjoint rows."""

    def release(self, start: int, stop: int) -> None:
        """Drops the bytes that `prepare` fetched for these rows, whose spans have been read."""

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        """The label and the other fields of these prepared rows: arrays, or lists of objects."""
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


class WrappedSamples(Samples):
    """Passes everything but the columns on to other samples."""

    def __init__(self, inner: Samples) -> None:
        super().__init__(*inner.layers)
        self.failures, self.needs_preparing = inner.failures, inner.needs_preparing
        self.mask_tables, self._inner = inner.mask_tables, inner
        self.objects = inner.objects

    def prepare(self, start: int, stop: int) -> None:
        self._inner.prepare(start, stop)

    def release(self, start: int, stop: int) -> None:
        self._inner.release(start, stop)

    def explain(self, row: int, problem: int) -> str:
        return self._inner.explain(row, problem)

    def close(self) -> None:
        self._inner.close()


class EditedSamples(WrappedSamples):
    """Other samples, whose columns go through `edit` with their indices."""

    def __init__(
        self,
        inner: Samples,
        indices: np.ndarray,
        edit: Callable[[dict[str, Any], np.ndarray], dict[str, Any]],
    ) -> None:
        super().__init__(inner)
        self._indices, self._edit = indices, edit

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        return self._edit(self._inner.columns(rows), self._indices[rows])


class ExaminedSamples(WrappedSamples):
    """Other samples, each of whose columns go through `examine` when the row is prepared.

    It gives new values for the columns in `changed`, or raises `BadSample` to fail that row.
    """

    def __init__(
        self,
        inner: Samples,
        examine: Callable[[dict[str, Any]], dict[str, Any]],
        changed: Collection[str] = (),
    ) -> None:
        super().__init__(inner)
        self.needs_preparing, self._examine, self._changed = True, examine, changed
        self._values: dict[int, dict[str, Any]] = {}

    def prepare(self, start: int, stop: int) -> None:
        if self._inner.needs_preparing:
            self._inner.prepare(start, stop)
        rows = [row for row in range(start, stop) if row not in self.failures]
        columns = self._inner.columns(np.array(rows, np.int64))
        began = time.perf_counter()
        for i, row in enumerate(rows):
            try:
                self._values[row] = self._examine({name: c[i] for name, c in columns.items()})
            except BadSample as problem:
                self.failures[row] = str(problem)
        examining.seconds += time.perf_counter() - began

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        found = [self._values[row] for row in rows.tolist()]
        changed = {name: collated([values[name] for values in found]) for name in self._changed}
        return self._inner.columns(rows) | changed
