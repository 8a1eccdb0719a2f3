import os
import time

import pytest

from feedline.cache.entries import CacheEntry
from feedline.cache.eviction import cache_limit, hold, trim
from feedline.errors import ConfigError


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def written(root, count):
    """Entries of about 10 kB, of two kinds, oldest first."""
    entries = [CacheEntry(root, ["kernels", "listings"][i % 2], b"%d" % i) for i in range(count)]
    for i, entry in enumerate(entries):
        entry.write(bytes(10_000))
        age(entry.path, count - i)
    return entries


def test_writing_evicts_the_least_recently_used(tmp_path, monkeypatch):
    entries = written(tmp_path, 6)
    entries[0].read()
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "45kB")
    newest = CacheEntry(tmp_path, "listings", b"new")
    newest.write(bytes(10_000))
    assert [entry.path.exists() for entry in [*entries, newest]] == [1, 0, 0, 0, 1, 1, 1]


def test_held_entries_and_the_users_files_stay(tmp_path):
    entries = written(tmp_path, 3)
    names = ["notes.txt", "kernels/" + "a" * 40, "kernels/video.part", "listings/poetry.lock"]
    for name in names:
        (tmp_path / name).write_bytes(bytes(50_000))
        age(tmp_path / name, 100)
    with entries[1].path.open("rb") as file:
        assert hold(file)
        trim(tmp_path, 0)
    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {entries[1].path, *[tmp_path / name for name in names]}


def test_abandoned_drafts_and_locks_go(tmp_path):
    (entry,) = written(tmp_path, 1)
    for suffix, days in [(".a.part", 2), (".lock", 2), (".b.part", 0)]:
        entry.path.with_suffix(suffix).touch()
        age(entry.path.with_suffix(suffix), days)
    trim(tmp_path, 10**9)
    assert set(entry.path.parent.iterdir()) == {entry.path, entry.path.with_suffix(".b.part")}


@pytest.mark.parametrize(
    ("text", "size"), [("123", 123), ("2.5 GB", 25 * 10**8), ("1mib", 1 << 20), ("3G", 3 * 10**9)]
)
def test_limit_is_read_as_people_write_it(monkeypatch, text, size):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", text)
    assert cache_limit() == size


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "plenty")
    with pytest.raises(ConfigError, match="plenty"):
        cache_limit()
