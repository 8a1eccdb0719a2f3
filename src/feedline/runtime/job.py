"""Some whole batches being made. Any number of threads work on one job at once."""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np

from feedline.codecs.pixels import MAX_PIXELS
from feedline.datasets.samples import Samples, examining
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.ops.write import PLAIN_WRITERS
from feedline.plan.operations import MOST_CHANNELS
from feedline.plan.pipeline import Pipeline, Step
from feedline.runtime.batches import Arrays, Output, Shape
from feedline.runtime.mask_tables import RowTables
from feedline.runtime.records import CURSOR, FORM, JOB
from feedline.runtime.workspace import Loose, Workspace
from feedline.storage.spans import read_span

_WHOLE = 0xFFFFFFFFFFFFFFFF


class MixedShapes(Exception):
    """Two rows of a batch came out in different shapes."""

    def __init__(self, *rows: tuple[int, Shape]) -> None:
        self.rows = rows


class Job:
    on_gpu = False

    def __init__(
        self,
        pipeline: Pipeline,
        outputs: Sequence[Output],
        samples: Samples,
        keys: np.ndarray,
        batch_sizes: Sequence[int],
        chunk: int,
        keep: int,
    ) -> None:
        """`chunk` rows are prepared at a time, and about `keep` batches are alive at once."""
        self.samples, self._pipeline, self._outputs = samples, pipeline, outputs
        self._keys, self._chunk, self._keep = keys, chunk, keep
        self.bounds = [0, *itertools.accumulate(batch_sizes)]
        self.failures: dict[int, BadSample] = {}
        self.loose: dict[int, list[Loose]] = {}  # finished views that did not fit, by row
        self._failed = np.zeros(len(keys), np.uint8)
        self._cursor = np.array([(0, len(keys))], CURSOR)
        self._chunks = itertools.count(0, chunk)
        shape = len(keys), len(pipeline.views), 2  # `np.zeros` would give up the GIL for this.
        self._targets = np.ndarray(shape, np.int64, bytearray(8 * math.prod(shape)))
        self._forms = np.zeros(len(pipeline.views), FORM)
        self._shapes = [output.expected for output in outputs]
        self._arrays = [
            [self._allocate(batch, output, shape) for output, shape in enumerate(self._shapes)]
            for batch in range(len(batch_sizes))
        ]
        self._tables = RowTables(samples)
        self.record = np.zeros(1, JOB)
        self.record[0] = (
            address_of(samples.layers[0]),
            0 if samples.layers[1:] == () else address_of(samples.layers[1]),
            *map(address_of, (keys, self._failed, self._targets, self._forms, pipeline.programs)),
            len(pipeline.views),
            pipeline.options.upright,
            read_span.address,
            address_of(PLAIN_WRITERS),
            0,
            self._tables.address,
            0,
        )

    def cancel(self) -> None:
        self.record["cancelled"] = 1
        self.samples.close()

    def work(self, workspace: Workspace) -> None:
        """Runs rows until each has been taken by some thread."""
        if not self.samples.needs_preparing:
            return self._run(workspace, self._cursor)
        while (start := next(self._chunks)) < len(self._keys) and not self.record[0]["cancelled"]:
            stop, began = min(start + self._chunk, len(self._keys)), time.perf_counter()
            examining.seconds = 0.0
            self.samples.prepare(start, stop)
            workspace.seconds["functions"] += examining.seconds
            workspace.seconds["storage"] += time.perf_counter() - began - examining.seconds
            for row in range(start, stop) if self.samples.failures else ():
                if row in self.samples.failures:
                    self._fail(row, BadSample(self.samples.failures[row]))
            self._run(workspace, np.array([(start, stop)], CURSOR))
            self._release(start, stop)

    def arrays(self, batch: int, workspace: Workspace | None) -> list[Arrays]:
        """A batch's outputs, once all the work is done."""
        rows = range(self.bounds[batch], self.bounds[batch + 1])
        for output in range(len(self._outputs)):
            if self.loose and workspace:
                self._gather_loose(
                    batch, [r for r in rows if r not in self.failures], output, workspace
                )
            elif len(rows) > len(self.failures):
                self._outputs[output].learn(self._shapes[output])
        arrays, self._arrays[batch] = self._arrays[batch], []
        return arrays

    def _release(self, start: int, stop: int) -> None:
        self.samples.release(start, stop)

    def _allocate(self, batch: int, output: int, shape: Shape) -> Arrays:
        start, stop = self.bounds[batch : batch + 2]
        kind, has_masks = self._outputs[output], self.samples.layers[1:] != ()
        arrays = kind.allocate(shape, stop - start, has_masks, self._keep)
        for view, row in enumerate(self._pipeline.row_in_sample):
            if self._pipeline.views[view].output == output:
                self._forms[view] = kind.form(shape)
                for column, array in enumerate(arrays):
                    if array is not None and array.size:
                        size = array.nbytes // len(array)
                        first, step = address_of(array) + row * size, kind.rows_per_sample * size
                        places = np.arange(first, first + (stop - start) * step, step)
                        self._targets[start:stop, view, column] = places
        return arrays

    def _fail(self, row: int, cause: BadSample) -> None:
        self.failures[row], self._failed[row] = cause, 1
        self.loose.pop(row, None)

    def _advance(self, workspace: Workspace, cursor: np.ndarray) -> int:
        return workspace.run(self, cursor)

    def _run(self, workspace: Workspace, cursor: np.ndarray) -> None:
        while True:
            try:
                result = self._advance(workspace, cursor)
                if result == status.OK:
                    return
                row = int(workspace.record["row"])
                self._check(workspace, row, result)
                self._go_on(workspace, row)
            except BadSample as cause:
                self._fail(int(workspace.record["row"]), cause)
            finally:
                workspace.drop_row()

    def _check(self, workspace: Workspace, row: int, result: int) -> None:
        """Raises the words for a status that fails the row."""
        record = workspace.record
        if result == status.UNREADABLE:
            masks = self.samples.layers[1] if record["context"]["is_mask"] else None
            problem = (self.samples.layers[0] if masks is None else masks)[row]["problem"]
            cause = self.samples.explain(row, int(problem))
            raise BadSample(cause if masks is None else f"its mask: {cause}")
        if result == status.MASK_SIZE:
            image, mask = (record[name]["decoding"] for name in ("image", "mask"))
            raise BadSample(
                f"it is {image['width']}x{image['height']} pixels, "
                f"but its mask is {mask['width']}x{mask['height']}"
            )
        if result == status.MASK_VALUE:
            raise self._tables.refusal(row, workspace.decoded("mask"))
        if result == status.TOO_LARGE:
            raise BadSample(f"the steps would enlarge it past the limit of {MAX_PIXELS:,} pixels")
        if result == status.REFUSED:
            view = int(record["view_number"])
            plan = workspace.state(view)["plan"][0]
            raise BadSample(self._pipeline.refusal(view, int(plan["step"]), plan))

    def _go_on(self, workspace: Workspace, row: int) -> None:
        """Takes the views that were handed over through their Python steps, to the end."""
        has_mask = self.samples.layers[1:] != ()
        waiting = [
            workspace.loose_view(view, has_mask) for view in range(len(self._pipeline.views))
        ]
        results: dict[Step, tuple[np.ndarray, np.ndarray | None]] = {}  # for views that share steps
        for loose in waiting:
            while loose is not None:
                steps, at = self._pipeline.views[loose.view].steps, int(loose.plan["step"][0])
                if at >= len(steps):
                    self.loose.setdefault(row, []).append(loose)
                    break
                if steps[at] not in results:
                    workspace.record["row"], began = row, time.perf_counter()
                    results[steps[at]] = self._call(steps[at], loose, row)
                    workspace.seconds["functions"] += time.perf_counter() - began
                loose.image, loose.mask = results[steps[at]]
                loose.plan["step"] += 1
                result = workspace.resume(self, row, loose)
                self._check(workspace, row, result)
                loose = workspace.loose_view(loose.view, has_mask) if result else None

    def _call(self, step: Step, loose: Loose, row: int) -> tuple[np.ndarray, np.ndarray | None]:
        assert step.function is not None
        key = np.array([int(self._keys[row]) & _WHOLE, step.salt], np.uint64)
        try:
            generator = np.random.Generator(np.random.Philox(key=key))
            image, mask = step.function(loose.image, loose.mask, generator)
        except Exception as error:
            raise BadSample(f"{step.transform!r} raised {error!r}") from error
        # Kernels trust these, so they are checked here whatever the step has done about them.
        fits = image.ndim == 3 and image.dtype in (np.uint8, np.float32)
        if not (fits and image.size and image.shape[2] <= MOST_CHANNELS):
            raise BadSample(f"{step.transform!r} returned {image.dtype} of shape {image.shape}")
        if loose.mask is None:
            return image, None
        if self._pipeline.options.whole_masks:
            return image, loose.mask
        if mask is None or mask.shape != image.shape[:2] or mask.dtype not in (np.uint8, np.int32):
            raise BadSample(
                f"{step.transform!r} did not return an integer mask of the image's size"
            )
        return image, mask

    def _gather_loose(self, batch: int, rows: list[int], output: int, workspace: Workspace) -> None:
        """Writes an output again in the shape that its views have, if they all have the same."""
        views = [i for i, view in enumerate(self._pipeline.views) if view.output == output]
        loose = {
            (row, x.view): x for row in rows for x in self.loose.get(row, ()) if x.view in views
        }
        shapes = {
            _shape(loose[row, view]) if (row, view) in loose else self._shapes[output]: row
            for row in reversed(rows)
            for view in views
        }
        if len(shapes) > 1:
            raise MixedShapes(*sorted((row, shape) for shape, row in shapes.items())[:2])
        for shape in shapes:
            self._outputs[output].learn(shape)
            if loose:
                self._arrays[batch][output] = self._allocate(batch, output, shape)
        try:
            for (row, _), view in loose.items():
                workspace.resume(self, row, view)
        finally:  # the workspace goes on to other jobs
            workspace.drop_row()


def _shape(loose: Loose) -> Shape:
    mask = (0, 0) if loose.mask is None else loose.mask.shape
    return Shape._make((*loose.image.shape, loose.image.itemsize, *mask))
