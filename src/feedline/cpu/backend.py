"""Makes the jobs and the workers of one pipeline, and keeps their memory between passes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.datasets.samples import Samples
from feedline.plan.pipeline import Pipeline
from feedline.runtime.batches import Output, Shape
from feedline.runtime.buffers import BufferPool
from feedline.runtime.job import Job
from feedline.runtime.workspace import Workspace

_JOB_BYTES = 64 << 20  # small batches are made together up to this much


class Executor:
    _job_type: Any = Job

    def __init__(self, pipeline: Pipeline, seek_store: int, pixel_cache: int = 0) -> None:
        self.pipeline, self._seek_store, self._pixel_cache = pipeline, seek_store, pixel_cache
        self._fixed = [pipeline.fixed_shape(i) for i in range(len(pipeline.rows_per_sample))]
        self.outputs: list[Output] = []
        self.pool: Any = BufferPool  # where batches' memory comes from; set before the first job
        self._idle: list[Workspace] = []

    def job(
        self, samples: Samples, keys: np.ndarray, batch_sizes: Sequence[int], chunk: int, keep: int
    ) -> Job:
        if not self.outputs:
            self.outputs = self._make_outputs(samples.layers[1:] != ())
        job = self._job_type(self.pipeline, self.outputs, samples, keys, batch_sizes, chunk, keep)
        job.record["pixel_cache"] = self._pixel_cache
        return job

    def bytes_per_sample(self) -> int:
        """In the batch; 0 while that is unknown."""
        return sum(output.bytes_per_sample() for output in self.outputs)

    def most_rows(self) -> int:
        """The samples up to which small batches are made in one job; 0 while that is unknown."""
        sample = self.bytes_per_sample()
        return sample and _JOB_BYTES // sample

    def hire(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self.pipeline.options, self._seek_store)

    def dismiss(self, workspace: Workspace) -> None:
        self._idle.append(workspace)

    def free(self) -> None:
        self._idle.clear()
        for output in self.outputs:
            output.clear()

    def _make_outputs(self, has_masks: bool) -> list[Output]:
        options, outputs = self.pipeline.options, []
        known = not (has_masks and options.whole_masks)
        for rows, fixed in zip(self.pipeline.rows_per_sample, self._fixed, strict=True):
            shape = Shape(*fixed, *fixed[: 2 * has_masks]) if fixed and known else Shape()
            outputs.append(Output(rows, options.dtype, options.layout, shape, self.pool))
        return outputs
