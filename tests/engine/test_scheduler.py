"""How a pass ends when something other than its consumer ends it, and its spare thread."""

import threading
import time
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.codecs import pillow
from feedline.cpu.backend import CpuBackend
from feedline.datasets.schema import IMAGES
from feedline.engine.scheduler import Scheduler
from feedline.engine.stores import Stores
from feedline.errors import ConfigError
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime import permits
from feedline.runtime.request import BatchRequest, GivenSources
from feedline.runtime.workspace import Runtime
from tests.support.images import noise, write_photos
from tests.support.loading import joined

needs_permits = pytest.mark.skipif(not permits.AVAILABLE, reason="needs unnamed semaphores")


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


@pytest.fixture
def photos(tmp_path):
    write_photos(tmp_path, count=12)
    return fl.open(tmp_path)


@pytest.fixture
def spare(monkeypatch):
    """The GIL always counts as busy, and each batch is a job."""
    monkeypatch.setattr("feedline.engine.scheduler._BUSY_GIL_SECONDS", -1)
    monkeypatch.setattr("feedline.engine.scheduler._MOST_REQUESTS_IN_A_JOB", 1)


def loader_of(photos, threads, *steps, epochs=20):
    return fl.Loader(photos, [T.RandomResizedCrop(64), *steps], 5, epochs=epochs, threads=threads)


@needs_permits
@pytest.mark.parametrize("threads", [1, 3])
def test_a_spare_thread_changes_no_batch_and_ends_with_the_pass(photos, request, threads):
    want, before = joined(loader_of(photos, threads)), threading.active_count()
    request.getfixturevalue("spare")
    assert_array_equal(joined(loader_of(photos, threads)), want)
    with closing(iter(loader_of(photos, threads, epochs=None))) as batches:
        next(batches)
        assert threading.active_count() == before + threads + 1
    assert threading.active_count() == before


def test_there_is_no_spare_thread_for_a_function(photos, spare):
    callers = set()
    list(loader_of(photos, 1, lambda image: callers.add(threading.get_ident()) or image))
    assert len(callers) == 1


@needs_permits
def test_the_spare_thread_waits_while_pillow_decodes(tmp_path, spare, monkeypatch):
    for number in range(12):
        Image.fromarray(noise(20, 20, seed=number)).save(tmp_path / f"{number}.bmp")
    decode, inside, most = pillow.decode_image, set(), []

    def counted(*arguments):
        inside.add(threading.get_ident())
        time.sleep(0.001)
        most.append(len(inside))
        inside.remove(threading.get_ident())
        return decode(*arguments)

    loader = loader_of(fl.open(tmp_path), 1, epochs=5)
    monkeypatch.setattr(pillow, "decode_image", counted)
    list(loader)
    assert most == [1] * 60
