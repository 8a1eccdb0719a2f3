"""The executor whose jobs run on the GPU."""

from functools import partial

from feedline.cpu.backend import Executor
from feedline.cuda.device import LANE_BYTES, Device, Pool
from feedline.cuda.job import GpuJob, Shared
from feedline.plan.pipeline import Pipeline

_JOB_BYTES = 104 << 20  # Three such jobs and three lanes stay under 1.3 GB.
_LANE_SHARE = 0.8  # The rest is for jobs whose images are larger than the last one's.


class GpuBackend(Executor):
    def __init__(
        self, device: Device, pipeline: Pipeline, seek_store: int, pixel_cache: int = 0
    ) -> None:
        super().__init__(pipeline, seek_store, pixel_cache)
        device.load_kernels()
        self.pool, self._shared = partial(Pool, device), Shared(device, seek_store)
        self._job_type = partial(GpuJob, self._shared)

    def most_rows(self) -> int:
        """As many as go in one wave, since a wave costs about the same however few it has."""
        sample, row = self.bytes_per_sample(), self._shared.lane_bytes_per_row
        if not (sample and row):
            return 0
        return min(_JOB_BYTES // sample, int(_LANE_SHARE * LANE_BYTES / row))

    def free(self) -> None:
        super().free()
        self._shared.pinned.clear()
