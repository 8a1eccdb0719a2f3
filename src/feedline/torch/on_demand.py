"""Batches that are asked for one at a time, as `__getitems__` asks."""

import math
import os
import weakref
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from feedline.distributed.cores import fair_share
from feedline.engine.assembly import Assembly, BatchRequest
from feedline.engine.engine import Engine
from feedline.jit.kernel import kernels_in

_KEPT_BATCHES = 4
_REFRESH_SECONDS = 20


class OnDemand:
    """An engine in one process. The cache stays open, since opening it outlasts a small batch."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.process, worker = engine, os.getpid(), get_worker_info()
        engine.threads = math.ceil(fair_share() / (worker.num_workers if worker else 1))
        with kernels_in(engine.cache):
            engine.seek_store.open()
        weakref.finalize(self, _close, engine, self.process)

    def batches(self, requests: list[BatchRequest], worth_threads: bool) -> list[dict[str, Any]]:
        engine = self.engine
        if worth_threads and engine.threads > 1:
            return [result.batch for result in engine.run(requests)]
        rows = np.concatenate([request.indices for request in requests])
        keys = np.concatenate([request.keys for request in requests])
        sizes = [len(request.indices) for request in requests]
        with kernels_in(engine.cache):
            engine.seek_store.refresh(after_seconds=_REFRESH_SECONDS)
            samples, keep = engine.dataset.samples(rows), _KEPT_BATCHES * len(requests)
            job = engine.executor.job(samples, keys, sizes, len(rows), keep)
            assembly, worker = Assembly(job, requests, engine.dataset, None), engine.executor.hire()
            job.work(worker)
            assembly.finish(worker)
        engine.executor.dismiss(worker)
        samples.close()
        return [assembly.take(number).batch for number in range(len(requests))]


def _close(engine: Engine, process: int) -> None:
    if process == os.getpid():
        engine.seek_store.close()
