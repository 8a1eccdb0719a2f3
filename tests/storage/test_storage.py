import ctypes
import errno
import functools
import gzip
import http.server
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import zipfile

import numpy as np
import pytest

import feedline as fl
from feedline.storage import pages, urls
from feedline.storage.blobs import BLOCK
from feedline.storage.fetch import Fetcher, Range, Unreadable
from feedline.storage.stat import MissingFile
from feedline.storage.store import Storage
from tests.support.shards import tar_bytes, write

DATA = os.urandom(5 * pages.DATA + 17)
RANGES = [(0, 1), (pages.DATA - 1, 2), (pages.DATA, pages.DATA), (9000, len(DATA) - 9000)]


@pytest.fixture
def origin(tmp_path):
    """A file behind a URL, which counts as remote."""
    return f"file://{write(tmp_path / 'origin' / 'a.bin', DATA).as_posix()}"


def copies(cache):
    return list((cache / "copies").glob("??/*"))


def fetched(blob, ranges=RANGES):
    fetch = Fetcher().start([Range(blob, *where) for where in ranges])
    found = fetch.take(0, len(ranges))
    fetch.close()
    return [data if isinstance(data, Unreadable) else bytes(data) for data in found]


def assert_reads(blob):
    expected = [DATA[offset : offset + size] for offset, size in RANGES]
    assert fetched(blob) == expected
    assert [bytes(blob.read(*where)) for where in RANGES] == expected


@pytest.mark.parametrize("form", ["{}", "file://{}", "zip://::file://{}.zip"])
def test_paths_and_urls_are_listed_and_read_alike(tmp_path, form):
    files = {"a.bin": DATA, "b/c.bin": b"", "b/d.txt": b"d"}
    with zipfile.ZipFile(tmp_path / "root.zip", "w") as archive:
        for name, data in files.items():
            archive.write(write(tmp_path / "root" / name, data), name)
    root = form.format((tmp_path / "root").as_posix())
    storage = pickle.loads(pickle.dumps(Storage(cache=tmp_path / "cache")))
    assert {n: storage.read(f) for n, f in storage.list(root, recursive=True).items()} == files
    assert {n: f.is_folder for n, f in storage.list(root).items()} == {"a.bin": False, "b": True}
    assert [storage.read(f.path) for f in storage.glob(urls.join(root, "*/*.txt"))] == [b"d"]
    assert_reads(storage.blob(storage.stat(urls.join(root, "a.bin"))))
    with pytest.raises(MissingFile):
        storage.stat(urls.join(root, "absent"))


def test_a_copy_serves_reads_until_the_origin_changes(origin, tmp_path):
    storage, path = Storage(cache=tmp_path / "cache"), tmp_path / "origin" / "a.bin"
    file = storage.stat(origin)
    assert storage.read(file) == DATA
    path.unlink()
    assert_reads(Storage(cache=tmp_path / "cache").blob(file))
    os.utime(write(path, DATA[::-1]), (5, 5))
    assert storage.read(origin) == DATA[::-1]


@pytest.mark.parametrize("kind", ["remote", "spool"])
@pytest.mark.parametrize("harm", ["deleted", "cut", "flipped", "zeroed", "shifted"])
def test_a_harmed_copy_changes_nothing(origin, tmp_path, kind, harm):
    storage = Storage(cache=tmp_path / "cache")
    blob = storage.blob(storage.stat(origin))
    if kind == "spool":
        blob = storage.spool("name", b"key", lambda: iter([DATA[:5], DATA[5:]]))
    assert_reads(blob)
    (copy,) = copies(tmp_path / "cache")
    data = copy.read_bytes()
    copy.unlink()
    harmed = {
        "cut": data[:5000],
        "flipped": bytes([data[0] ^ 1]) + data[1:],
        "zeroed": bytes(len(data)),
        "shifted": data[pages.STORED :] + data[: pages.STORED],
    }
    if harm in harmed:
        copy.write_bytes(harmed[harm])
    assert_reads(blob)


def test_copies_stay_within_their_bound(tmp_path):
    def read_all(names):
        storage = Storage(copy_gb=2.5 * len(DATA) / 1e9, cache=tmp_path / "cache")
        for name in names:
            assert storage.read(f"file://{write(tmp_path / name, DATA).as_posix()}") == DATA
        return set(copies(tmp_path / "cache"))

    first = read_all("abcd")
    assert len(first) == 2 and read_all("ef") == first
    for copy in first:
        os.utime(copy, (0, time.time() - 10**6))
    assert len(later := read_all("ghi")) == 2 and not later & first


def test_a_spool_without_room_lasts_only_as_long_as_its_storage(tmp_path):
    blob = Storage(copy_gb=0, cache=tmp_path).spool("name", b"key", lambda: iter([DATA]))
    assert_reads(blob)
    path = blob.copy.path
    assert os.path.exists(path) and not copies(tmp_path)
    del blob
    assert not os.path.exists(path)


def test_a_spool_is_read_though_another_rank_takes_its_copy_away(tmp_path):
    def spool(make):
        return Storage(copy_gb=0.01, cache=tmp_path).spool("name", b"key", make)

    def blocks(after_the_first=lambda: None):
        yield bytes([1]) * BLOCK
        after_the_first()
        yield from (bytes([n]) * BLOCK for n in (2, 3))

    def other_rank():
        assert bytes(spool(blocks).read(BLOCK - 1, 2)) == bytes([1, 2])

    ours = spool(lambda: blocks(other_rank))
    for offset in (0, 1, 2 * BLOCK, 0):
        assert bytes(ours.read(offset, 9)) == bytes([1 + offset // BLOCK]) * 9


def test_members_of_an_archive_are_read_by_many_threads(tmp_path):
    members = {f"{n:02}.jpg": os.urandom(100_000) for n in range(64)}
    path = write(tmp_path / "all.tar.gz", gzip.compress(tar_bytes(members), 0))
    dataset = fl.open(f"tar://*.jpg::file://{path.as_posix()}", cache=tmp_path / "cache")
    samples = dataset.samples(np.arange(64))
    samples.prepare(0, 64)
    found = [ctypes.string_at(*map(int, span)) for span in samples.layers[0][["offset", "size"]]]
    samples.close()
    assert found == list(members.values())


def test_globs_where_a_wildcard_is_no_name(tmp_path, monkeypatch):
    def stat_as_on_windows(path, stat=os.stat, **options):
        if "*" in str(path):
            raise OSError(errno.EINVAL, "The filename syntax is incorrect")
        return stat(path, **options)

    write(tmp_path / "run[1]" / "cat" / "a.jpg", b"a")
    monkeypatch.setattr(os, "stat", stat_as_on_windows)
    assert fl.open(tmp_path / "run[1]" / "*" / "*.jpg", label="folder").classes == ["cat"]


def test_ranges_that_cannot_be_read_say_why(tmp_path):
    storage, path = Storage(), write(tmp_path / "a", b"abc")
    blob = storage.blob(storage.stat(str(path)))
    short, large = fetched(blob, [(1, 5), (0, 1 << 40)])
    assert "ends before" in short.cause and "limit" in large.cause
    path.unlink()
    assert fetched(blob, [(0, 1)]) == [Unreadable("the file does not exist")]


@pytest.mark.parametrize("size", [-1, "lots", True, float("nan")])
def test_a_bad_bound_is_refused(size):
    with pytest.raises(fl.ConfigError, match="copy_gb"):
        Storage(copy_gb=size)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a@b.tar", "s3://bucket/a@b.tar"),
        ("https://me:p@ss@host:81/a?Signature=x&b=1", "https://host:81/a"),
        ("http://host:81/a/b@2x.jpg", "http://host:81/a/b@2x.jpg"),
        ("zip://a.jpg::ftp://token@host/b.zip", "zip://a.jpg::ftp://host/b.zip"),
        ("HTTP://host/a b.jpg?name=it's a&sig=x", "HTTP://host/a b.jpg"),
        ("https://me:it's a secret@host/a", "https://host/a"),
        ("s3://bucket/what?.jpg", "s3://bucket/what?.jpg"),
    ],
)
def test_public_urls(url, shown):
    assert urls.public(url) == shown


def test_web_servers_and_their_credentials(tmp_path):
    pytest.importorskip("aiohttp")

    class Handler(http.server.SimpleHTTPRequestHandler):  # which ignores ranges
        def send_head(self):
            return self.send_error(403) if "private" in self.path else super().send_head()

        def log_message(self, *arguments):
            pass

    write(tmp_path / "a.bin", DATA)
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://user:hunter2@127.0.0.1:{server.server_port}/{{}}?token=hunter2"
        storage = Storage(cache=tmp_path / "cache")
        try:
            assert_reads(storage.blob(storage.stat(url.format("a.bin"))))
            for name, words in (("private", "403"), ("absent", "does not exist")):
                with pytest.raises(fl.DataError, match=f"{name}.*{words}") as caught:
                    storage.read(url.format(name))
                assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        finally:
            server.shutdown()
    for path in (tmp_path / "cache").rglob("*"):
        assert "hunter2" not in path.name and (path.is_dir() or b"hunter2" not in path.read_bytes())


@pytest.mark.skipif(os.name != "posix", reason="asks whether a process exists")
def test_the_spools_of_dead_processes_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    left, live = (tmp_path / f"feedline-spool-{pid}-x" for pid in (dead.pid, os.getpid()))
    write(left / "data", b""), write(live / "data", b"")
    assert_reads(Storage(cache=False).spool("name", b"key", lambda: iter([DATA])))
    assert live.exists() and not left.exists()
