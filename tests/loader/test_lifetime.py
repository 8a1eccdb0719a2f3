"""However a pass ends, it leaves no thread, open file or hang."""

import gc
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.jit.scratch import Scratch
from tests.support.images import write_photos
from tests.support.loading import joined

STEPS = [T.RandomResizedCrop(64)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, count=30)
    list(fl.Loader(fl.open(root), STEPS, 4))
    return root


def held():
    return set(threading.enumerate()), sorted(os.listdir("/dev/fd"))


def drop_the_iterator(loader):
    next(iter(loader))


def raise_in_the_loop(loader):
    with suppress(KeyboardInterrupt):
        for _ in loader:
            signal.raise_signal(signal.SIGINT)


def close_midway(loader):
    with loader:
        batches = iter(loader)
        next(batches)
    with pytest.raises(fl.ConfigError, match="closed"):
        next(batches)


def overlap_two_passes(loader):
    for first, second in zip(loader, loader, strict=False):
        return first, second


@pytest.mark.parametrize(
    "end", [drop_the_iterator, raise_in_the_loop, close_midway, overlap_two_passes]
)
def test_nothing_is_left(folder, end):
    gc.collect()
    before, loader = held(), fl.Loader(fl.open(folder), STEPS, 4, epochs=None, threads=4)
    end(loader)
    assert held() == before
    assert len(next(iter(loader))["image"]) == 4


def test_a_finished_pass_leaves_nothing(folder):
    gc.collect()
    before, loader = held(), fl.Loader(fl.open(folder), STEPS, 4)
    for _ in range(3):  # Later passes open the cache's files in another way.
        assert len(list(loader)) == 8
        assert held() == before


def test_a_thread_that_cannot_get_its_memory_ends_the_pass(folder, monkeypatch):
    monkeypatch.setattr(Scratch.__init__, "__defaults__", (1 << 62,))
    gc.collect()
    before = held()
    with pytest.raises(MemoryError):
        list(fl.Loader(fl.open(folder), STEPS, 4))
    assert held() == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("taken", [0, 2])
def test_a_forked_child_goes_on_where_its_parent_is(folder, taken):
    want = joined(fl.Loader(fl.open(folder), STEPS, 3, epochs=40))[3 * taken :]
    batches = iter(fl.Loader(fl.open(folder), STEPS, 3, epochs=40))
    for _ in range(taken):
        next(batches)
    child = os.fork()
    if child == 0:
        code = 1
        try:
            signal.alarm(120)
            code = int(not (joined(batches) == want).all())
        finally:
            os._exit(code)
    assert_array_equal(joined(batches), want)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_process_ends_with_a_pass_running(folder, interrupt):
    code = (
        "import feedline as fl\n"
        f"data, steps = fl.open({str(folder)!r}), [fl.transforms.RandomResizedCrop(64)]\n"
        "batches = iter(fl.Loader(data, steps, 2000, epochs=None))\n"
        "next(batches), print(flush=True)\n"
        f"while {interrupt}: next(batches)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        if interrupt:
            process.send_signal(signal.SIGINT)
        assert process.wait(120) == (-signal.SIGINT if interrupt else 0), process.stderr.read()
