"""The executor whose jobs run on the card."""

from functools import partial

import numpy as np

from feedline.cpu.executor import Executor
from feedline.cuda.device import Device, Pool
from feedline.cuda.job import CardJob
from feedline.plan.pipeline import Pipeline

_FIRST_ROOM = 2 << 20


class CardExecutor(Executor):
    def __init__(
        self, device: Device, pipeline: Pipeline, seek_store: int, pixel_cache: int = 0
    ) -> None:
        super().__init__(pipeline, seek_store, pixel_cache)
        self.pool = partial(Pool, device, on_card=True)
        self._job_type = partial(CardJob, device, seek_store, np.array([_FIRST_ROOM], np.int64))
