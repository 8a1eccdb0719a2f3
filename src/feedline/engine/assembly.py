"""Builds batches from a finished job: adds labels and fields, and turns failed rows into errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.datasets.schema import MASK
from feedline.engine.mixing import Mixing
from feedline.errors import ConfigError, MixedSizes, SampleError
from feedline.runtime.batches import Arrays
from feedline.runtime.job import Job, MixedShapes
from feedline.runtime.workspace import Workspace

_MOVED_AT_ONCE = 16


@dataclass
class BatchRequest:
    """One batch to make. It is not empty."""

    indices: np.ndarray  # int64 positions in the dataset
    keys: np.ndarray  # an int64 for each, from which all its draws come
    # Without this, a sample that fails is left out. With it, the batch keeps its shape, and has
    # this as its "valid" field, less the failures.
    valid: np.ndarray | None = None
    tag: Any = None  # the caller's own
    # Whether a failure's row is a copy of a row that loaded, if any did, and not zeros.
    copies: bool = False

    @property
    def samples(self) -> int:
        """The rows that are not padding."""
        return len(self.indices if self.valid is None else self.indices[self.valid])


@dataclass
class Result:
    request: BatchRequest
    batch: dict[str, Any]
    errors: list[SampleError]
    all_failed: bool = False


class Assembly:
    """The batches of one job. Whichever thread comes to a batch first puts it together."""

    def __init__(
        self, job: Job, requests: Sequence[BatchRequest], dataset: Dataset, mixing: Mixing | None
    ) -> None:
        self.job, self.requests = job, requests
        self._dataset, self._mixing = dataset, mixing
        self._ready: dict[int, Result | ConfigError] = {}

    def finish(self, workspace: Workspace) -> None:
        """Takes on what needs copying. The rest is quicker on the consumer, which has the GIL."""
        if self.job.loose or self.job.failures or self._mixing:
            self.assemble_all(workspace)

    def assemble_all(self, workspace: Workspace) -> list[Result]:
        """Those that can be made; `take` raises for the rest."""
        for batch in range(len(self.requests)):
            try:
                self._ready[batch] = self._ready.get(batch) or self._assemble(batch, workspace)
            except MixedShapes as mixed:
                self._ready[batch] = self._explain(mixed)
        return [result for result in self._ready.values() if isinstance(result, Result)]

    def take(self, batch: int) -> Result:
        result = self._ready.pop(batch, None) or self._assemble(batch, None)
        if isinstance(result, ConfigError):
            raise result
        return result

    def _assemble(self, number: int, workspace: Workspace | None) -> Result:
        request, (start, stop) = self.requests[number], self.job.bounds[number : number + 2]
        outputs = self.job.arrays(number, workspace)
        rows, index = np.arange(start, stop), request.indices.copy()
        failed = sorted(row for row in self.job.failures if start <= row < stop)
        loaded = ~np.isin(rows, failed) if failed else None
        sources = None  # for each row, the row that it is to hold
        if loaded is None:
            columns = self.job.samples.columns(rows)
        elif request.valid is None:
            columns = self.job.samples.columns(rows[loaded])
            outputs, index = [_without(arrays, loaded) for arrays in outputs], index[loaded]
        elif request.copies and loaded.any():
            sources = _sources(loaded, request.valid)
            columns, index = self.job.samples.columns(rows[sources]), index[sources]
            _fill_failures(outputs, loaded, sources)
        else:
            columns = self.job.samples.columns(rows[loaded])
            columns = {name: _spread(values, loaded) for name, values in columns.items()}
            _fill_failures(outputs, loaded, None)
        columns = {"index": index} | columns
        if request.valid is not None:
            columns["valid"] = request.valid.copy() if loaded is None else request.valid & loaded
        if self._mixing and any(0 in arrays.images.shape for arrays in outputs):
            outputs = []  # nothing loaded, so the form that later steps would give is unknown
        elif self._mixing:
            keys = request.keys if len(index) == len(request.keys) else request.keys[loaded]
            outputs = self._mixing.apply(outputs, columns, keys)
            if loaded is not None and request.valid is not None:  # mixing passed over those rows
                _fill_failures(outputs, loaded, sources)
                if sources is not None and isinstance(columns.get("label"), np.ndarray):
                    columns["label"] = columns["label"][sources]
        batch = {"image": _one_or_all([arrays.images for arrays in outputs])}
        if self.job.samples.layers[1:] != ():
            batch["mask"] = _one_or_all([arrays.masks for arrays in outputs])
        batch |= columns
        wanted = [row for row in failed if request.valid is None or request.valid[row - start]]
        errors = [self._error(row) for row in wanted]
        return Result(request, batch, errors, all_failed=len(failed) == stop - start)

    def _index(self, row: int) -> int:
        batch = int(np.searchsorted(self.job.bounds, row, "right")) - 1
        return int(self.requests[batch].indices[row - self.job.bounds[batch]])

    def _error(self, row: int) -> SampleError:
        cause, index = self.job.failures[row], self._index(row)
        words = str(cause)
        if mask := self._dataset.source.layer_key(index, MASK):
            words = words.replace("its mask", f"its mask ({mask})", 1)
        error = SampleError(self._dataset.key(index), words, index)
        error.__cause__ = cause.__cause__
        return error

    def _explain(self, mixed: MixedShapes) -> ConfigError:
        first, second = (f"{self._dataset.key(self._index(r))} is {s}" for r, s in mixed.rows)
        return MixedSizes(
            f"The images of a batch differ after the steps: {first}, but {second}. Add a step that "
            "gives one size, such as Resize((height, width)) or CenterCrop, or use batch_size=1."
        )


def _one_or_all(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else outputs


def _by_sample(array: np.ndarray, samples: int) -> np.ndarray:
    return array.reshape(samples, len(array) // samples, *array.shape[1:])


def _without(arrays: Arrays, loaded: np.ndarray) -> Arrays:
    """Closes the gaps in place, so that a skipped sample needs no second batch of memory."""

    def closed(array: np.ndarray) -> np.ndarray:
        grouped, kept = _by_sample(array, len(loaded)), np.flatnonzero(loaded)
        if not isinstance(array, np.ndarray):  # on a GPU, where each copy is a launch
            for start in range(0, len(kept), _MOVED_AT_ONCE):
                rows = kept[start : start + _MOVED_AT_ONCE]
                grouped[start : start + len(rows)] = grouped[rows]
        elif array.size:
            for target, source in enumerate(kept.tolist()):
                if target != source:
                    # Through memoryviews, because NumPy would give up the GIL for each row.
                    grouped[target].data.cast("B")[:] = grouped[source].data.cast("B")
        return array[: len(kept) * grouped.shape[1]]

    return Arrays(closed(arrays.images), None if arrays.masks is None else closed(arrays.masks))


def _sources(loaded: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each row that loaded is its own source. The others take those in turn, padding last."""
    sound = np.flatnonzero(loaded & valid if (loaded & valid).any() else loaded)
    sources = np.arange(len(loaded))
    sources[~loaded] = np.resize(sound, len(loaded) - np.count_nonzero(loaded))
    return sources


def _fill_failures(outputs: list[Arrays], loaded: np.ndarray, sources: np.ndarray | None) -> None:
    """Writes over the rows that did not load, with their sources or else with zeros."""
    for array in (array for arrays in outputs for array in arrays if array is not None):
        grouped = _by_sample(array, len(loaded))
        grouped[~loaded] = 0 if sources is None else grouped[sources[~loaded]]


def _spread(values: Any, loaded: np.ndarray) -> Any:
    """A column of the loaded rows, with zeros or empty values in the others."""
    if not isinstance(values, np.ndarray):
        remaining, model = iter(values), next(iter(values), None)
        return [next(remaining) if present else emptied(model) for present in loaded]
    column = np.zeros((len(loaded), *values.shape[1:]), values.dtype)
    column[loaded] = values
    return column


def emptied(value: Any) -> Any:
    """A field's value for a skipped row. A tokenizer takes "", where None would stop the job."""
    if isinstance(value, dict):
        return {name: emptied(part) for name, part in value.items()}
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    if is_array or isinstance(value, str | bytes | list | tuple):
        return value[:0]
    return type(value)() if type(value) in (bool, int, float) else None
