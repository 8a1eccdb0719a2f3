import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from feedline.codecs import seek_store
from feedline.codecs.seek_store import SeekStore, checksum, fetch_index, keep_index
from feedline.jit.kernel import entry
from tests.support.guarded import guarded, guarded_copy


@entry
def _checksum(data, size):
    return checksum(data, size)


@entry
def _fetch(store, name, size, out, capacity):
    return fetch_index(store, name, size, out, capacity)


@entry
def _keep(store, first, count, index, length):
    for name in range(first, first + count):
        keep_index(store, name, 1000, index, length)
    return 0


def blob(name):
    return np.random.default_rng(name).integers(0, 256, 1 + name * 37 % 3000, np.uint8)


def keep(store, names):
    for name in names:
        _keep(store.address, name, 1, blob(name), len(blob(name)))


def found(store, names, size=1000):
    """The names that are there. Each must have its own bytes."""
    out, present = guarded(3000), []
    for name in names:
        if length := _fetch(store.address, name, size, out, len(out)):
            assert out[:length].tobytes() == blob(name).tobytes()
            present.append(name)
    return present


@contextmanager
def one_pass(store, after_seconds=0):
    store.open(after_seconds)
    try:
        yield store
    finally:
        store.close()


def run(root, namespace=b"photos"):
    return one_pass(SeekStore(root, namespace))


NAMES = list(range(40))


@pytest.mark.simd
def test_checksum_sees_every_bit_and_the_length():
    data = guarded_copy(bytes(2200))
    sums = {_checksum(data[len(data) - size :], size) for size in range(len(data) + 1)}
    for bit in range(8 * len(data)):
        data[bit // 8] = 1 << bit % 8
        sums.add(_checksum(data, len(data)))
        data[bit // 8] = 0
    assert len(sums) == 9 * len(data) + 1


@pytest.mark.simd
def test_checksum_sees_order_and_is_the_same_on_every_machine():
    data = (np.arange(4096) ** 2 % 251).astype(np.uint8)
    assert _checksum(data, 4001) == 7096366764816971093
    for piece in (8, 64, 1024):
        swapped = np.concatenate([data[piece : 2 * piece], data[:piece], data[2 * piece :]])
        assert _checksum(swapped, 4096) != _checksum(data, 4096)


def test_indexes_last_across_runs_and_keep_to_their_image(tmp_path):
    with run(tmp_path) as store:
        keep(store, NAMES)
        assert found(store, range(50)) == NAMES
    with run(tmp_path) as store:
        assert found(store, range(50)) == NAMES
        assert found(store, NAMES, size=1001) == []
        assert _fetch(store.address, 5, 1000, guarded(10), 10) == 0
    with run(tmp_path, b"others") as store:
        assert found(store, NAMES) == []


def test_ranks_share_and_runs_reuse_segments(tmp_path):
    files = len(os.listdir("/dev/fd"))
    for turn in range(5):
        with ExitStack() as stack:
            ranks = [stack.enter_context(run(tmp_path)) for _ in range(3)]
            for rank, store in enumerate(ranks):
                keep(store, range(6 * turn + rank, 6 * turn + 6, 3))
            ranks[0].refresh()
            assert found(ranks[0], NAMES) == NAMES[: 6 * turn + 6]
    assert len(list((tmp_path / "seek").iterdir())) == 2 * 3
    assert len(os.listdir("/dev/fd")) == files


def test_a_pass_that_starts_by_reading_writes_once_it_has_something_to_keep(tmp_path):
    files, store = len(os.listdir("/dev/fd")), SeekStore(tmp_path, b"photos")
    for names in (NAMES[:10], NAMES[10:20], []):  # Each follows a pass that kept something.
        with one_pass(store, 1000):
            keep(store, names)
    with one_pass(store, 1000):
        assert found(store, NAMES) == NAMES[:20]
    with one_pass(store, 1000):
        keep(store, NAMES[20:30])
        store.refresh(1000)
        keep(store, NAMES[30:])
        assert found(store, NAMES) == NAMES
    with run(tmp_path) as later:
        assert found(later, NAMES) == NAMES[:20] + NAMES[30:]
    assert len(os.listdir("/dev/fd")) == files


def test_ranks_share_one_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "40kB")
    with run(tmp_path) as first, run(tmp_path) as second:
        keep(first, NAMES)
        second.refresh()
        keep(second, range(40, 80))
        assert 28_000 < sum(path.stat().st_size for path in tmp_path.glob("seek/*")) < 31_000


def test_threads_keep_and_fetch_at_once(tmp_path):
    def work(start):
        keep(store, range(start, 600, 4))
        return found(store, range(start, 600, 4))

    with run(tmp_path) as store, ThreadPoolExecutor(4) as pool:
        assert sum(map(len, pool.map(work, range(4)))) == 600
    with run(tmp_path) as store:
        assert len(found(store, range(600))) == 600


@pytest.mark.parametrize("seed", range(12))
def test_damage_only_costs_time(tmp_path, seed):
    rng = np.random.default_rng(seed)
    with run(tmp_path) as store:
        keep(store, NAMES)
    path = sorted((tmp_path / "seek").iterdir())[seed % 2]
    content = np.fromfile(path, np.uint8)
    content[rng.integers(0, len(content), 60)] = rng.integers(0, 256, 60)
    content[: rng.integers(len(content)) if seed % 3 else None].tofile(path)
    with run(tmp_path) as store:
        missing = set(NAMES) - set(found(store, NAMES))
        assert missing
        keep(store, missing)
    with run(tmp_path) as store:
        assert found(store, NAMES) == NAMES


def test_a_cache_that_was_deleted_between_passes_is_not_read_from(tmp_path):
    with run(tmp_path / "cache") as store:
        keep(store, NAMES)
    with one_pass(store):
        pass
    shutil.rmtree(tmp_path / "cache")
    with one_pass(store, 1000):
        keep(store, NAMES)
    with run(tmp_path / "cache") as later:
        assert found(later, NAMES) == NAMES


def test_a_deleted_cache_is_rebuilt(tmp_path):
    store = SeekStore(tmp_path / "cache", b"photos")
    with one_pass(store):
        keep(store, NAMES)
        shutil.rmtree(tmp_path / "cache")
        assert found(store, NAMES) == NAMES
    with one_pass(store):
        assert found(store, NAMES) == []
        keep(store, NAMES[::-1])
    with run(tmp_path / "cache") as store:
        assert found(store, NAMES) == NAMES


@pytest.mark.parametrize("cache", ["off", "unusable", "at its limit"])
def test_without_a_folder_memory_is_used_and_bounded(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(seek_store, "MEMORY_BYTES", 20_000)
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "0")
    (tmp_path / "file").touch()
    root = {"off": None, "unusable": tmp_path / "file", "at its limit": tmp_path}[cache]
    store = SeekStore(root, b"photos")
    with one_pass(store):
        keep(store, NAMES)
    with one_pass(store):
        assert found(store, NAMES) == NAMES[:32]  # 20,000 bytes, with seals and padding


def test_a_full_disk_falls_back_to_memory(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with run(tmp_path) as store:
        keep(store, [0])
        handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        try:
            keep(store, NAMES)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert found(store, NAMES) == NAMES


def test_the_table_grows_between_passes():
    store, index = SeekStore(None, b"photos"), blob(0)
    for _ in range(2):
        with one_pass(store):
            _keep(store.address, 0, 200_000, index, 1)
    with one_pass(store):
        assert all(_fetch(store.address, n, 1000, index, 1) for n in range(0, 200_000, 997))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_writes_its_own_segment(tmp_path):
    with run(tmp_path) as store:
        keep(store, NAMES[:10])
        if (child := os.fork()) == 0:
            try:
                with one_pass(store):
                    keep(store, NAMES[10:20])
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        keep(store, NAMES[20:])
    with one_pass(store):
        assert found(store, NAMES) == NAMES
