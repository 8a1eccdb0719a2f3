"""Builds batches from a finished job: adds labels and fields, and turns failed rows into errors."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numba import int64

from feedline.datasets.schema import Layer
from feedline.engine.device_output import DeviceOutput
from feedline.engine.lists import ImageList
from feedline.engine.mixing import Mixing, Unmixed
from feedline.engine.objects import ObjectFormatter
from feedline.engine.patches import Patcher
from feedline.errors import MixedSizes, SampleError
from feedline.jit.kernel import entry
from feedline.jit.memory import fill, pointer
from feedline.runtime.backend import BatchJob
from feedline.runtime.batches import Array, Output
from feedline.runtime.buffers import BufferPool
from feedline.runtime.objects.moved import MovedObjects
from feedline.runtime.request import BatchRequest
from feedline.runtime.workspace import Runtime, Workspace
from feedline.type_hints import Batch

_MOVED_AT_ONCE = 16
_KEPT_MASKS = 8  # batches of padding masks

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

    def __init__(self, runtime: Runtime, mixing: Mixing | None, output: DeviceOutput) -> None:
        self._mixing, self._output, self._options = mixing, output, output.options
        self._format, self._padding_masks = (
            ObjectFormatter(output.options.object_form),
            BufferPool(),
        )
        self._layers = runtime.schema.layers
        patching = output.options.patching
        self._patcher = Patcher(patching, output.options.dtype) if patching else None
        draws_masks = runtime.schema.objects is not None and runtime.schema.objects.instances
        self.copies_pixels = (
            bool(mixing or patching) or draws_masks or "padding_mask" in output.names
        )

    def free(self) -> None:
        self._format.free()
        self._padding_masks.clear()
        if self._patcher:
            self._patcher.free()

    def finish(self, job: BatchJob, workspace: Workspace) -> Ready:
        """Is called on the last thread that worked on the job."""
        if job.on_gpu:
            return {}
        job.finish(workspace)
        return self._assemble_all(job, {}) if job.rows.failures or self.copies_pixels else {}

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
        rows = np.arange(start, stop).reshape(len(request.keys), -1)
        # One error is enough for a mosaic, whose other sources are not samples of this batch.
        failed = sorted(row for row in job.rows.failures if start <= row < stop)
        each, valid = request.sources_per_row, request.valid
        if request.partners is not None:
            failed = [*{(row - start) // each: row for row in reversed(failed)}.values()][::-1]
        loaded = None
        if failed:
            loaded = np.ones(len(rows), bool)
            loaded[(np.array(failed) - start) // each] = False
        index, keys, epochs = request.indices.copy(), request.keys, request.row_epochs
        copied = None  # for each row, the row that it is to be a copy of
        if loaded is None:
            columns = _columns(job, request, rows)
        elif valid is None:
            rows, index, keys, epochs = rows[loaded], index[loaded], keys[loaded], epochs[loaded]
            columns = _columns(job, request, rows)
            outputs = [{n: _without(x, loaded) for n, x in output.items()} for output in outputs]
        elif request.copies and loaded.any():
            copied = _rows_to_copy(loaded, valid)
            rows, index = rows[copied], index[copied]
            columns = _columns(job, request, rows)
            _fill_failures(outputs, loaded, copied)
        else:
            found = _columns(job, request, rows[loaded])
            columns = {name: _spread(values, loaded) for name, values in found.items()}
            rows = np.where(loaded[:, None], rows, -1)
            _fill_failures(outputs, loaded, None)
        columns = {"index": index} | columns
        if self._options.reports_keys:
            columns["key"] = _keys(job, request, rows)
        if valid is not None:
            columns["valid"] = valid.copy() if loaded is None else valid & loaded
        objects = job.batches.objects(rows)
        if self._mixing and any(0 in output["image"].shape for output in outputs):
            outputs = []  # Nothing loaded, so the form that later steps would give is unknown.
        elif self._mixing:
            mixed = Unmixed(outputs, objects, columns, keys, epochs, job.rows.sources)
            outputs, objects = self._mixing.apply(mixed)
            if loaded is not None and valid is not None:  # Mixing passed over those rows.
                _fill_failures(outputs, loaded, copied)
                if copied is not None and isinstance(labels := columns.get("label"), np.ndarray):
                    columns["label"] = labels[copied]
                if copied is not None:
                    objects = [part.of_samples(copied) for part in objects]
        errors = [job.rows.error(r) for r in failed if valid is None or valid[(r - start) // each]]
        batch = self._layers_and_objects(outputs, objects) | columns
        return Result(request, batch, errors, loaded is not None and not loaded.any())

    def _layers_and_objects(self, outputs: list[Output], objects: list[MovedObjects]) -> Batch:
        """Each name has an array, or a list of them if there are several outputs."""
        finished: list[Batch] = [{**output} for output in outputs]
        for number, output in enumerate(finished):
            images = output["image"]
            height, width = images.shape[2:] if self._options.layout == "CHW" else images.shape[1:3]
            if "padding_mask" in self._output.names:
                output["padding_mask"] = self._padding_mask(output["size"], height, width)
            if self._options.padding and self._options.padding.as_list:
                output |= {layer.name: self._as_list(layer, output) for layer in self._layers}
            if self._patcher:
                output |= self._patcher(images, output["size"])
            if objects:
                output["objects"] = self._format(objects[number], (height, width))
        batch: Batch = {}
        for name in self._output.names:
            arrays = [output[name] for output in finished]
            batch[name] = arrays[0] if len(arrays) == 1 else arrays
        return batch

    def _as_list(self, layer: Layer, output: Batch) -> ImageList:
        rows = output[layer.name]
        if layer.holds_ids:
            return ImageList(rows, [*map(tuple, output["size"].tolist())])
        scale = rows.shape[2] // max(output["image"].shape[2], 1)  # This is a side in any layout.
        sizes = (scale * output["size"]).tolist()
        if self._options.layout == "CHW":
            return ImageList(rows, [(rows.shape[1], *size) for size in sizes])
        return ImageList(rows, [(*size, rows.shape[3]) for size in sizes])

    def _padding_mask(self, sizes: np.ndarray, height: int, width: int) -> np.ndarray:
        masks = self._padding_masks.take((len(sizes), height, width), np.dtype(bool), _KEPT_MASKS)
        _mark_padding(masks, sizes, *masks.shape)
        return masks


@entry
def _mark_padding(masks: int, sizes_at: int, count: int, height: int, width: int) -> int:
    """Bounds: no image is larger than its batch."""
    sizes = pointer(sizes_at, int64)
    for i in range(count):
        for y in range(height):
            line, used = (
                masks + (i * height + y) * width,
                sizes[2 * i + 1] if y < sizes[2 * i] else 0,
            )
            fill(line, 0, used)
            fill(line + used, 1, width - used)
    return 0


def _columns(job: BatchJob, request: BatchRequest, rows: np.ndarray) -> dict[str, Column]:
    """The label and the fields of these samples. With k indices in a row, each has k entries."""
    if request.indices.ndim == 1:
        return job.rows.samples.columns(np.ascontiguousarray(rows[:, 0]))
    each = rows.shape[1]
    return {
        name: values.reshape(*rows.shape, *values.shape[1:])
        if isinstance(values, np.ndarray)
        else [values[i : i + each] for i in range(0, len(values), each)]
        for name, values in job.rows.samples.columns(rows.ravel()).items()
    }


def _keys(job: BatchJob, request: BatchRequest, rows: np.ndarray) -> Column:
    """The file or record of each of these samples. A row of -1, which holds zeros, has ""."""
    own = rows[:, :1] if request.indices.ndim == 1 else rows
    keys = [[job.rows.key(row) if row >= 0 else "" for row in each] for each in own.tolist()]
    return [each[0] if request.indices.ndim == 1 else each for each in keys]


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
