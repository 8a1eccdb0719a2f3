"""How a pass ends when something other than its consumer ends it."""

import threading
from contextlib import closing

import numpy as np
import pytest

from feedline.cpu.backend import CpuBackend
from feedline.datasets.schema import IMAGES
from feedline.engine.scheduler import Scheduler
from feedline.engine.stores import Stores
from feedline.errors import ConfigError
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime.request import BatchRequest, GivenSources
from feedline.runtime.workspace import Runtime


def uploading_scheduler():
    backend = CpuBackend(Runtime(Pipeline(Builder()), IMAGES))
    return Scheduler(backend, Stores(None), 1, 2, lambda *_: None, lambda *_: None, uploaders=2)


def request():
    sources = GivenSources(np.zeros((1, 4, 4, 3), np.uint8))
    return BatchRequest(np.arange(1), np.arange(1), sources=sources)


def test_closing_while_the_first_request_is_awaited_leaves_no_uploader():
    scheduler, before = uploading_scheduler(), set(threading.enumerate())

    def requests():
        scheduler.close()
        yield request()

    current = scheduler.begin(requests(), None)
    with closing(current), pytest.raises(ConfigError, match="closed during this pass"):
        current.next_job()
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_a_pass_that_was_ended_at_exit_does_not_look_complete():
    with closing(uploading_scheduler().begin([request() for _ in range(9)], None)) as current:
        current.next_job()
        current._running.end()  # The interpreter calls this finalizer as it exits.
        with pytest.raises(ConfigError, match="closed during this pass"):
            current.next_job()
