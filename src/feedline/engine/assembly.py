"""Builds batches from a finished job: adds labels and fields, and turns failed rows into errors."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from feedline.engine.coordinates import mapped_coordinates
from feedline.engine.device_output import DeviceOutput
from feedline.engine.mixing import Mixing
from feedline.errors import MixedSizes, SampleError
from feedline.runtime.backend import BatchJob
from feedline.runtime.batches import Array, Output
from feedline.runtime.request import BatchRequest
from feedline.runtime.workspace import Workspace
from feedline.type_hints import Batch

_MOVED_AT_ONCE = 16

Column: TypeAlias = np.ndarray | list[object]


@dataclass
class Result:
    """The answer to one request. `errors` leaves out rows that were only padding."""

    request: BatchRequest
    batch: Batch
    errors: list[SampleError]
    all_failed: bool = False


# The results that were made ahead of the consumer, by the number of their request in the job.
Ready: TypeAlias = dict[int, Result | MixedSizes]


class Assembler:
    """Completes jobs. Whatever copies pixels is done on the engine's threads.

    The rest is left to the consumer's thread, where it is quicker because that holds the GIL.
    """

    def __init__(self, mixing: Mixing | None, output: DeviceOutput) -> None:
        self._mixing, self._output = mixing, output

    def finish(self, job: BatchJob, workspace: Workspace) -> Ready:
        """Is called on the last thread that worked on the job."""
        if job.on_gpu:
            return {}
        job.finish(workspace)
        return self._assemble_all(job, {}) if job.rows.failures or self._mixing else {}

    def upload(self, job: BatchJob, workspace: Workspace, ready: Ready) -> Ready:
        """Leaves every batch complete on the GPU, whichever backend has made it."""
        with self._output.stream():
            if job.on_gpu:
                job.finish(workspace)
            ready = self._assemble_all(job, ready)
            for result in ready.values():
                if isinstance(result, Result):
                    result.batch = self._output.upload(result.batch)
        return ready

    def take(self, job: BatchJob, ready: Ready, number: int) -> Result:
        """Is called on the consumer's thread. The job then holds the batch no longer."""
        result = ready.pop(number, None) or self._assemble(job, number)
        if isinstance(result, MixedSizes):
            raise result
        result.batch = self._output.hand_over(result.batch)
        return result

    def _assemble_all(self, job: BatchJob, ready: Ready) -> Ready:
        numbers = range(len(job.rows.requests))
        return {number: ready.get(number) or self._assemble(job, number) for number in numbers}

    def _assemble(self, job: BatchJob, number: int) -> Result | MixedSizes:
        request, (start, stop) = job.rows.requests[number], job.rows.bounds[number : number + 2]
        try:
            outputs = job.batches.take(number)
        except MixedSizes as error:  # It is raised when its turn comes, after the earlier batches.
            return error.with_traceback(None)
        rows = np.arange(start, stop).reshape(request.indices.shape)
        failed = sorted(row for row in job.rows.failures if start <= row < stop)
        loaded = None
        if failed:
            loaded = np.ones(len(rows), bool)
            loaded[(np.array(failed) - start) // request.sources_per_row] = False
        index, keys = request.indices.copy(), request.keys
        copied = None  # for each row, the row that it is to be a copy of
        if loaded is None:
            columns = _columns(job, rows)
        elif request.valid is None:
            columns, index, keys = _columns(job, rows[loaded]), index[loaded], keys[loaded]
            outputs = [{n: _without(x, loaded) for n, x in output.items()} for output in outputs]
        elif request.copies and loaded.any():
            copied = _rows_to_copy(loaded, request.valid)
            columns, index = _columns(job, rows[copied]), index[copied]
            _fill_failures(outputs, loaded, copied)
        else:
            columns = {n: _spread(x, loaded) for n, x in _columns(job, rows[loaded]).items()}
            _fill_failures(outputs, loaded, None)
        columns = {"index": index} | columns
        if request.valid is not None:
            columns["valid"] = request.valid.copy() if loaded is None else request.valid & loaded
        if self._mixing and any(0 in output["image"].shape for output in outputs):
            outputs = []  # Nothing loaded, so the form that later steps would give is unknown.
        elif self._mixing:
            outputs = self._mixing.apply(outputs, columns, keys, job.rows.sources)
            if loaded is not None and request.valid is not None:  # Mixing passed over those rows.
                _fill_failures(outputs, loaded, copied)
                if copied is not None and isinstance(labels := columns.get("label"), np.ndarray):
                    columns["label"] = labels[copied]
        batch: Batch = {}
        for name in self._output.names:
            arrays = [output[name] for output in outputs]
            batch[name] = arrays[0] if len(arrays) == 1 else arrays
        each, valid = request.sources_per_row, request.valid
        errors = [job.rows.error(r) for r in failed if valid is None or valid[(r - start) // each]]
        return Result(request, batch | columns, errors, loaded is not None and not loaded.any())


def _columns(job: BatchJob, rows: np.ndarray) -> dict[str, Column]:
    """The label and the fields of these rows. With k sources in a row, each has k entries."""
    flat = rows.ravel()
    columns: dict[str, Column] = job.rows.samples.columns(flat)
    for coordinates in job.rows.runtime.schema.coordinates:
        stored, placements = columns[coordinates.name], job.batches.placements[flat]
        columns[coordinates.name] = mapped_coordinates(coordinates, stored, placements)
    if rows.ndim == 1:
        return columns
    each = rows.shape[1]
    return {
        name: values.reshape(*rows.shape, *values.shape[1:])
        if isinstance(values, np.ndarray)
        else [values[i : i + each] for i in range(0, len(values), each)]
        for name, values in columns.items()
    }


def _by_row(array: Array, rows: int) -> Array:
    return array.reshape(rows, len(array) // rows, *array.shape[1:])


def _without(array: Array, loaded: np.ndarray) -> Array:
    """Closes the gaps in place, so that a skipped sample needs no second batch of memory."""
    grouped, kept = _by_row(array, len(loaded)), np.flatnonzero(loaded)
    if not isinstance(array, np.ndarray):  # On a GPU, each copy is a launch.
        for start in range(0, len(kept), _MOVED_AT_ONCE):
            rows = kept[start : start + _MOVED_AT_ONCE]
            grouped[start : start + len(rows)] = grouped[rows]
    elif array.size:
        for target, source in enumerate(kept.tolist()):
            if target != source:
                # These are memoryviews, because NumPy would give up the GIL for each row.
                grouped[target].data.cast("B")[:] = grouped[source].data.cast("B")
    return array[: len(kept) * grouped.shape[1]]


def _rows_to_copy(loaded: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """A row that loaded stands for itself. The others copy those in turn, and padding last."""
    originals = np.flatnonzero(loaded & valid if (loaded & valid).any() else loaded)
    copied = np.arange(len(loaded))
    copied[~loaded] = np.resize(originals, len(loaded) - np.count_nonzero(loaded))
    return copied


def _fill_failures(outputs: list[Output], loaded: np.ndarray, copied: np.ndarray | None) -> None:
    """Writes over the rows that did not load, with copies or else with zeros."""
    for output in outputs:
        for array in output.values():
            grouped = _by_row(array, len(loaded))
            grouped[~loaded] = 0 if copied is None else grouped[copied[~loaded]]


def _spread(values: Column, loaded: np.ndarray) -> Column:
    """Takes a column of the loaded rows, and adds zeros or empty values for the others."""
    if not isinstance(values, np.ndarray):
        remaining, model = iter(values), next(iter(values), None)
        return [next(remaining) if present else emptied(model) for present in loaded]
    column = np.zeros((len(loaded), *values.shape[1:]), values.dtype)
    column[loaded] = values
    return column


def emptied(value: Any) -> object:
    """A field's value for a skipped row. A tokenizer takes "", where None would stop the job."""
    if isinstance(value, dict):
        return {name: emptied(part) for name, part in value.items()}
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    if is_array or isinstance(value, str | bytes | list | tuple):
        return value[:0]
    return type(value)() if type(value) in (bool, int, float) else None
