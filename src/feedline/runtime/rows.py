"""The rows of one job, and the loop that runs a backend's kernel over them.

A row kernel works without the GIL until it is out of rows. It returns earlier only for something
that it cannot do, and `Rows` then does that and calls it again.
"""

import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from feedline.codecs.pixels import MAX_PIXELS
from feedline.datasets.samples import examining
from feedline.errors import BadSample, ConfigError, SampleError
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.ops import registry
from feedline.runtime.mask_tables import RowTables
from feedline.runtime.python_steps import run_python_steps
from feedline.runtime.records import ABSENT, CURSOR, FAILED, JOB, REQUEST
from feedline.runtime.request import BatchRequest, Sources
from feedline.runtime.workspace import Runtime, Workspace
from feedline.storage.spans import read_span

# Runs the row in hand and then those of a CURSOR, and returns a status.
RowKernel = Callable[[Workspace, np.ndarray], int]

_NO_ROWS = np.zeros(1, CURSOR)


class Rows:
    """The sources of some requests, laid end to end. Any number of threads share them out."""

    def __init__(
        self,
        runtime: Runtime,
        requests: Sequence[BatchRequest],
        dataset: Sources | None,
        chunk: int | None = None,
    ) -> None:
        """The requests have the same sources. A thread prepares `chunk` rows at a time."""
        sources = dataset if requests[0].sources is None else requests[0].sources
        if sources is None:
            raise ConfigError("This engine has no dataset, so each request needs its own sources.")
        self.runtime, self.requests, self.sources = runtime, requests, sources
        self.bounds = [0, *itertools.accumulate(request.source_count for request in requests)]
        self.indices = np.concatenate([*map(_indices_of, requests)], dtype=np.int64)
        self.keys = _for_each_source(requests, [request.keys for request in requests])
        self._epochs = None
        if any(request.epochs is not None for request in requests):
            self._epochs = _for_each_source(requests, [request.row_epochs for request in requests])
        self.samples = sources.samples(self.indices)
        self.failures: dict[int, BadSample] = {}
        self._failed = np.zeros(len(self), np.uint8)
        for request, start in zip(requests, self.bounds, strict=False):
            if request.partners is not None:
                marks = self._failed[start : start + request.source_count]
                marks.reshape(len(request.keys), -1)[:, 1:][request.partners < 0] = ABSENT
        self.tracker = None
        if runtime.schema.objects:
            from feedline.runtime.objects.tracking import Tracker

            self.tracker = Tracker(runtime, self.samples.objects)
        self._cursor = np.array([(0, len(self))], CURSOR)
        self._chunk = chunk or len(self)
        self._chunks = itertools.count(0, self._chunk)
        self._tables = RowTables(self.samples)
        self._request_records = np.array(
            [*map(self._request_record, requests, self.bounds)], REQUEST
        )
        self.record = self._job_record()

    def __len__(self) -> int:
        return self.bounds[-1]

    @property
    def is_cancelled(self) -> bool:
        return bool(self.record[0]["cancelled"])

    @property
    def loaded(self) -> np.ndarray:
        """Whether each row has neither failed nor been absent."""
        return self._failed == 0

    def cancel(self) -> None:
        self.record["cancelled"] = 1
        self.samples.close()

    def run(self, workspace: Workspace, kernel: RowKernel, keep_bytes: bool = False) -> None:
        """Runs rows until each has been taken by some thread.

        With `keep_bytes`, fetched bytes stay in memory, so that `run_again` can be called.
        """
        if not self.samples.needs_preparing:
            return self._run(workspace, kernel, self._cursor)
        while (start := next(self._chunks)) < len(self) and not self.is_cancelled:
            stop = min(start + self._chunk, len(self))
            self._prepare(workspace, start, stop)
            self._run(workspace, kernel, np.array([(start, stop)], CURSOR))
            if not keep_bytes:
                self.samples.release(start, stop)

    def run_again(self, workspace: Workspace, kernel: RowKernel, row: int) -> None:
        self._run(workspace, kernel, np.array([(row, row + 1)], CURSOR))

    def key(self, row: int) -> str:
        return self.sources.key(int(self.indices[row]))

    def error(self, row: int) -> SampleError:
        """The error of a row that has failed, with the names of its files."""
        cause, index = self.failures[row], int(self.indices[row])
        words = str(cause)
        for layer in self.runtime.schema.layers[1:]:
            if file := self.sources.layer_key(index, layer):
                words = words.replace(f"its {layer.name}", f"its {layer.name} ({file})", 1)
        error = SampleError(self.key(row), words, index)
        error.__cause__ = cause.__cause__
        return error

    def _request_record(self, request: BatchRequest, start: int) -> tuple[int, ...]:
        """Kernels trust these counts, so they are checked here."""
        if not len(request.keys) == len(request.indices) == len(request.row_epochs):
            raise ConfigError("A request needs one key for each of its rows.")
        calls = bounds = 0
        if request.plans is not None:
            if len(request.plans) != request.source_count * len(self.runtime.pipeline.views):
                raise ConfigError("A request needs one plan for each view of each source.")
            calls, bounds = address_of(request.plans.calls), address_of(request.plans.bounds)
        height, width = request.size or (0, 0)
        return start, height, width, request.sources_per_row, calls, bounds

    def _job_record(self) -> np.ndarray:
        pipeline, layers = self.runtime.pipeline, self.samples.layers
        if len(layers) != len(self.runtime.schema.layers):
            raise ConfigError(
                f"The sources must have the layers {self.runtime.schema.layer_names}."
            )
        array = np.zeros(1, JOB)
        job = array[0]
        job["spans"][: len(layers)], job["layers"] = [*map(address_of, layers)], len(layers)
        job["target_layer"] = self.runtime.schema.target_layer
        job["target_scale"] = pipeline.options.target_scale
        job["target_fill"] = address_of(pipeline.target_fill) if self.runtime.value_layer else 0
        job["indices"] = address_of(self.indices)
        job["keys"], job["failed"] = address_of(self.keys), address_of(self._failed)
        job["requests"], job["request_count"] = (
            address_of(self._request_records),
            len(self.requests),
        )
        job["programs"], job["views"] = address_of(pipeline.programs), len(pipeline.views)
        job["upright"], job["turn_masks"] = pipeline.options.upright, pipeline.options.turn_masks
        job["read_span"], job["mask_tables"] = read_span.address, self._tables.address
        job["pixel_cache"], job["is_tiled"] = self.runtime.pixel_cache, bool(pipeline.tiling)
        job["epochs"] = 0 if self._epochs is None else address_of(self._epochs)
        job["objects"] = address_of(self.tracker.record) if self.tracker else 0
        return array

    def _prepare(self, workspace: Workspace, start: int, stop: int) -> None:
        began, examining.seconds = time.perf_counter(), 0.0
        self.samples.prepare(start, stop)
        workspace.counts.seconds["functions"] += examining.seconds
        workspace.counts.seconds["storage"] += time.perf_counter() - began - examining.seconds
        for row in range(start, stop) if self.samples.failures else ():
            if row in self.samples.failures and self._failed[row] != ABSENT:
                self._fail(row, BadSample(self.samples.failures[row]))

    def _fail(self, row: int, cause: BadSample) -> None:
        self.failures[row], self._failed[row] = cause, FAILED

    def _run(self, workspace: Workspace, kernel: RowKernel, cursor: np.ndarray) -> None:
        while True:
            try:
                if self._advance(workspace, kernel, cursor) == status.OK:
                    return
                run_python_steps(
                    self.runtime,
                    workspace,
                    int(self.keys[workspace.row]),
                    self.tracker,
                    resume=lambda: self._advance(workspace, kernel, _NO_ROWS),
                )
            except BadSample as cause:
                self._fail(workspace.row, cause)
            finally:
                workspace.drop_row()

    def _advance(self, workspace: Workspace, kernel: RowKernel, cursor: np.ndarray) -> int:
        """Returns OK or NEEDS_PYTHON, or raises `BadSample` for the row in hand."""
        while True:
            # A large row runs alone, so that the next thread can have its memory at once.
            runs_alone = workspace.is_borrowing
            result = kernel(workspace, _NO_ROWS if runs_alone else cursor)
            if result == status.OK and runs_alone:
                workspace.drop_row()
            elif result in (status.OK, status.NEEDS_PYTHON):
                return result
            elif result == status.NO_ROOM:
                workspace.grow(self.record)
            elif result == status.UNCOMPILED:
                registry.DECODERS.fill()
                registry.TABLE.fill()
            elif result == status.NEEDS_PILLOW:
                self._decode_with_pillow(workspace)
            else:
                raise self._cause(workspace, result)

    def _decode_with_pillow(self, workspace: Workspace) -> None:
        layer = int(workspace.record["layer"])
        try:
            span = self.samples.layers[layer][workspace.row]
            workspace.decode_with_pillow(self.record, layer, span)
        except BadSample as error:
            raise (self._about(layer, str(error)) if layer else error) from error.__cause__

    def _cause(self, workspace: Workspace, result: int) -> BadSample:
        """Puts a status that fails the row into words."""
        row, layer = workspace.row, int(workspace.record["layer"])
        image, other = workspace.sources["decoding"][[0, layer]]
        if result == status.UNREADABLE:
            problem = int(self.samples.layers[layer][row]["problem"])
            return self._about(layer, self.samples.explain(row, problem))
        if result in (status.MASK_SIZE, status.TARGET_SIZE):
            sizes = (
                f"it is {image['width']}x{image['height']} pixels, but its "
                f"{self.runtime.schema.layers[layer].name} is {other['width']}x{other['height']}"
            )
            if result == status.MASK_SIZE:
                return BadSample(sizes)
            scale = self.runtime.pipeline.options.target_scale
            wanted = f"{scale} times that size" if scale else "that size or a whole multiple of it"
            return BadSample(f"{sizes}, and must be {wanted}")
        if result == status.MASK_VALUE:
            return self._tables.refusal(row, workspace.array_of(other["pixels"], layer))
        if self.tracker and (cause := self.tracker.cause(row, result)):
            return cause
        if result == status.TOO_LARGE:
            return BadSample(f"the steps would enlarge it past the limit of {MAX_PIXELS:,} pixels")
        assert result == status.REFUSED, result
        view = int(workspace.record["view_number"])
        plan = workspace.state(view)["plan"][0]
        return BadSample(self.runtime.pipeline.refusal(view, int(plan["step"]), plan))

    def _about(self, layer: int, words: str) -> BadSample:
        return BadSample(
            f"its {self.runtime.schema.layers[layer].name}: {words}" if layer else words
        )


def _indices_of(request: BatchRequest) -> np.ndarray:
    """An absent partner is never read. Its row's own index holds its place."""
    if request.partners is None:
        return request.indices.ravel()
    own = request.indices[:, None]
    return np.hstack([own, np.where(request.partners < 0, own, request.partners)]).ravel()


def _for_each_source(requests: Sequence[BatchRequest], values: list[np.ndarray]) -> np.ndarray:
    """Joins the requests' values, repeating each row's for all its sources."""
    counts = [request.sources_per_row for request in requests]
    repeated = [x if n == 1 else np.repeat(x, n) for x, n in zip(values, counts, strict=True)]
    return np.concatenate(repeated, dtype=np.int64)
