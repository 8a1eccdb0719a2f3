"""shuffle="shards", and opening from counts. The oracle is a plain pass over the local files."""

import gzip
import json
import os
import pickle
import threading
import time
from contextlib import closing, suppress
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.codecs.seek_store import checksum, fetch_index
from feedline.datasets.records import counted, stream
from feedline.errors import ConfigError, DataError, SampleError
from feedline.jit.kernel import entry
from feedline.storage import retries, window
from tests.support.commands import refusal, run
from tests.support.images import write_photos
from tests.support.shards import jpeg, tar_bytes, webdataset_members, write
from tests.support.streaming import WRITERS, downloads, write_set
from tests.support.web import serving

pytest.importorskip("aiohttp")

STEPS = [T.Resize((8, 8))]
COUNT = 96


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path / "set") as site:
        site.url += "/"
        yield site


@pytest.fixture
def cache(tmp_path):
    """A cache of this test's own, but for the kernels."""
    (folder := tmp_path / "cache").mkdir(mode=0o700)
    (folder / "kernels").symlink_to(os.path.join(os.environ["FEEDLINE_CACHE"], "kernels"))
    return folder


def streamed(data, batch=5, **options):
    return fl.Loader(data, STEPS, batch, "shards", **{"window": 4} | options)


def rows(batches):
    """Each delivered sample's index, label and pixels."""
    return [
        (int(batch["index"][i]), batch["label"][i].tolist(), batch["image"][i].tobytes())
        for batch in batches
        for i in np.flatnonzero(batch.get("valid", batch["index"] >= 0))
    ]


def oracle(source, **options):
    return rows(fl.Loader(fl.open(source, counts=False, **options), STEPS, 32))


@entry
def index_length(store, data, size, out):
    return fetch_index(store, checksum(data, size), size, out, size)


def has_index(store, file):
    data = np.frombuffer(file, np.uint8)
    store.open()
    with closing(store):
        return index_length(store.address, data, len(data), np.empty_like(data)) > 0


def bytes_in(folder):
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.path.getsize(os.path.join(place, name))
            except FileNotFoundError:
                continue
    return total


@pytest.mark.parametrize("counts", [None, False])
@pytest.mark.parametrize("kind", WRITERS)
def test_each_shard_is_fetched_once_within_the_room(site, cache, kind, counts):
    paths = write_set(site.folder, kind, shards=24, each=4)
    room = paths[0].stat().st_size * (22 if kind == "parquet" else 8)
    data = fl.open(site.url, cache=cache, copy_gb=room / 1e9, counts=counts)
    opened = downloads(site)
    if counts is None and kind != "parquet":
        assert list(opened) == [f"/000.{kind}"]
    loader, batches = streamed(data, 2), []
    for batch in loader:
        batches.append(batch)
        assert kind == "parquet" or bytes_in(cache / "copies") <= room * 1.25  # with their indexes
    assert sorted(rows(batches)) == oracle(site.folder)
    assert set(downloads(site).values()) == {1}
    assert not os.listdir(cache / "copies/window")
    assert rows(batches) == rows(streamed(fl.open(site.folder))) != rows(loader)


def test_compressed_shards_fields_and_views(site, cache):
    for shard in range(6):
        numbers = range(shard * 5, shard * 5 + 5)
        parts = [{"jpg": jpeg(n), "cls": b"%d" % (n % 3), "txt": b"no. %d" % n} for n in numbers]
        members = {f"{i}.{e}": part[e] for i, part in enumerate(parts) for e in part}
        write(site.folder / f"{shard:05}.tar.gz", gzip.compress(tar_bytes(members)))
        write(site.folder / f"{shard:05}_stats.json", b'{"successes": 5}')
    data = fl.open(site.url, cache=cache, fields={"txt": str.upper}, classes=["a", "b", "c"])
    assert len(downloads(site)) == 1 and data[17]["txt"] == "NO. 17" and len(downloads(site)) == 1
    seen = []
    for batch in pickle.loads(pickle.dumps(streamed((data[::2] + data).one_hot()))):
        numbers = [i * 2 if i < 15 else i - 15 for i in batch["index"]]
        assert batch["txt"] == [f"NO. {n}" for n in numbers]
        assert batch["label"].argmax(1).tolist() == [n % 3 for n in numbers]
        seen += batch["index"].tolist()
    assert sorted(seen) == list(range(45))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("layout", ["names", "folders"])
def test_labels_that_one_shard_cannot_number_are_those_of_the_whole_set(
    site, cache, layout, indexed
):
    for shard, name in enumerate(["dog", "cat", "eel"]):
        members = {f"{name}/{shard}.jpg": jpeg(shard)}
        members |= {f"{name}/{shard}.cls": name.encode()} if layout == "names" else {}
        write(site.folder / f"part{shard}.tar", tar_bytes(members))
    write(site.folder / "sizes.json", json.dumps({f"part{n}.tar": 1 for n in range(3)}).encode())
    if indexed:
        assert run("index", site.folder, "--out", site.folder).exit_code == 0
    data = fl.open(site.url, cache=cache)
    assert data.classes == ["cat", "dog", "eel"]
    assert [label for _, label, _ in sorted(rows(streamed(data)))] == [1, 0, 2]


@pytest.mark.parametrize("stop", [0, 3, 19, 20, 25])
def test_a_resume_is_exact_and_fetches_only_what_is_left(site, cache, stop):
    write_set(site.folder)
    data = fl.open(site.url, cache=cache)
    first = streamed(fl.open(site.folder), epochs=2)
    whole = rows(streamed(fl.open(site.folder), epochs=2))
    head = rows(islice(first, stop))
    second = streamed(data, 7, epochs=2)
    second.load_state_dict(state := json.loads(json.dumps(first.state_dict())))
    assert second.state_dict() == state and downloads(site)
    tail = rows(second)
    assert head + tail == whole
    assert len(downloads(site)) == len({index // 8 for index, *_ in tail} - {0})  # 0 came at `open`


def test_mosaics_take_their_partners_from_the_window(site, cache):
    write_set(site.folder, shards=24, each=4)
    data, steps = fl.open(site.url, cache=cache), [T.Mosaic(16, p=0.7)]
    downloads(site)
    remote = rows(fl.Loader(data, steps, 2, "shards", window=2))
    assert set(downloads(site).values()) == {1}
    assert remote == rows(fl.Loader(fl.open(site.folder), steps, 2, "shards", window=2))


def test_a_loop_that_leaves_and_rejoins_a_pass_keeps_the_deal_of_its_resume(tmp_path):
    write_set(tmp_path)
    data = fl.open(tmp_path)
    old = [streamed(data, 2, shard=(rank, 3), epochs=None) for rank in range(3)]
    seen = [row for loader in old for row in rows(islice(loader, 4))]
    new = streamed(data, 4, epochs=None)
    new.load_state_dict(old[0].state_dict())
    for number in range(1, 4):
        new._progress.set_pass(number, 24)  # as under Lightning's limit_train_batches=6
        seen += rows(islice(new, 6))
    assert sorted(seen) == oracle(tmp_path)


@pytest.mark.parametrize(("batch", "epochs"), [(9, 1), (7, 2), (30, 1)])
def test_the_least_room_that_is_accepted_lasts_the_whole_pass(site, cache, batch, epochs):
    size = write_set(site.folder, shards=24, each=4)[0].stat().st_size
    for shards in range(5, 20):
        data = fl.open(site.url, cache=cache, copy_gb=(shards + 0.1) * size / 1e9)
        batches = iter(streamed(data, batch, epochs=epochs))
        with suppress(ConfigError):
            first = next(batches)
            break
    assert len(rows([first, *batches])) == COUNT * epochs


def test_what_a_killed_job_left_is_not_taken_for_a_shard_of_unknown_version(
    site, cache, monkeypatch
):
    monkeypatch.setattr(counted, "_MANY_SHARDS", 2)
    paths = write_set(site.folder, shards=3)
    run("index", site.folder, "--out", site.folder, "--no-seek-indexes")
    with monkeypatch.context() as killed:
        killed.setattr(window.Window, "clear", lambda self: None)
        list(streamed(fl.open(site.url, cache=cache)))
    write(paths[1], tar_bytes(webdataset_members(range(8, 16), classes=2)))
    assert sorted(rows(streamed(fl.open(site.url, cache=cache)))) == oracle(site.folder)


def test_the_default_window_fits_the_disk_and_follows_a_state(site, cache):
    size = write_set(site.folder, shards=40, each=2)[0].stat().st_size
    roomy = streamed(fl.open(site.url, cache=cache), window=None)
    small = streamed(fl.open(site.url, cache=cache, copy_gb=38e-9 * size), window=None)
    assert (roomy.state_dict()["window"], small.state_dict()["window"]) == (32, 16)
    next(iter(small))
    roomy.load_state_dict(state := small.state_dict())
    small.load_state_dict(state)
    assert rows(roomy) == rows(small)


def test_states_of_other_orders_are_refused(tmp_path):
    write_set(tmp_path)
    data = fl.open(tmp_path)
    next(iter(loader := streamed(data)))
    state, plain = loader.state_dict(), fl.Loader(data, STEPS, 5, True)
    for other, given, words in [
        (plain, state, "shuffle='shards'"),
        (loader, plain.state_dict(), "shuffle=True"),
        (streamed(data, window=5), state, "window=4"),
        (streamed(data[:50]), state, "96 samples"),
        (loader, state | {"deals": [[0, 0, 4, 3]]}, "deals"),
        (loader, state | {"deals": []}, "deals"),
    ]:
        with pytest.raises(ConfigError, match=words):
            other.load_state_dict(given)


def test_a_full_shuffle_is_unchanged_and_says_early_that_it_cannot_fit(site, cache, caplog):
    write_set(site.folder)
    local = fl.Loader(fl.open(site.folder), STEPS, 5, True)
    fl.Loader(fl.open(site.url, cache=cache), STEPS, 5, True)
    assert "shuffle=" not in caplog.text
    remote = fl.Loader(fl.open(site.url, cache=cache, copy_gb=1e-5), STEPS, 5, True)
    assert "Pass shuffle='shards'" in caplog.text
    assert fl.open(site.url, cache=cache)[:5].classes == ["0", "1", "2"]
    assert remote.state_dict() == local.state_dict() and rows(remote) == rows(local)


def test_arguments_that_cannot_work_are_refused(site, tmp_path):
    size = write_set(site.folder)[0].stat().st_size
    data = fl.open(site.folder)
    write_photos(tmp_path / "photos", 2)
    for make, words in [
        (lambda: fl.Loader(data, STEPS, 5, "False"), "True, False or 'shards'"),
        (lambda: fl.Loader(data, STEPS, 5, True, window=3), "only to shuffle='shards'"),
        (lambda: streamed(data, window=0), "window"),
        (lambda: streamed(data, repeats=2), "repeats"),
        (lambda: streamed(data.balanced()), "weights"),
        (lambda: streamed(data[::-1]), "Sort the indices"),
        (lambda: streamed(fl.open(tmp_path / "photos")), "feedline pack"),
        (lambda: list(streamed(data, shard=(0, 4), ranks_per_node=3)), "does not divide"),
        (lambda: streamed(fl.open(site.url, copy_gb=3.5e-9 * size)), "pass window=2"),
    ]:
        with pytest.raises(ConfigError, match=words):
            make()


TROUBLES = {
    "missing": (lambda path: path.unlink(), "does not exist"),
    "replaced": (lambda path: path.write_bytes(path.read_bytes()[::-1]), "has changed"),
    "cut": (lambda path: os.truncate(path, path.stat().st_size // 2), "cut short"),
    "emptied": (lambda path: os.truncate(path, 0), "cut short|no images|damaged|no whole"),
    "short": (lambda path: path.write_bytes(WRITERS[path.suffix[1:]](range(40, 45))), "fewer"),
}


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_bad_shard_is_a_named_error_or_a_counted_skip(site, cache, kind, trouble):
    path, (spoil, words) = write_set(site.folder, kind)[5], TROUBLES[trouble]
    sound, data = oracle(site.folder), fl.open(site.url, cache=cache)
    spoil(path)
    if trouble not in ("missing", "replaced"):
        data = fl.open(site.url, cache=cache)
    with pytest.raises(SampleError, match=f"{site.url}{path.name}.*({words})"):
        list(streamed(data))
    ranks = [streamed(data, 2, shard=(r, 2), on_error="skip", max_error_share=1) for r in range(2)]
    batches = list(map(list, ranks))
    assert len(batches[0]) == len(batches[1]) == len(ranks[0])
    lost = sorted(error.index for rank in ranks for error in rank.errors)
    assert lost and {index // 8 for index in lost} == {5}
    assert sorted(rows(batches[0] + batches[1])) == [row for row in sound if row[0] not in lost]


def test_a_count_that_is_too_low_is_an_error_even_when_skipping(site, cache):
    write(write_set(site.folder)[5], WRITERS["tar"](range(9)))
    data = fl.open(site.url, cache=cache)
    for shuffle in ("shards", True):
        with pytest.raises(DataError, match=r"005.tar has 9 samples, but sizes.json says 8"):
            list(fl.Loader(data, STEPS, 5, shuffle, on_error="skip"))


def test_an_outage_ends_the_pass_and_the_state_goes_on(site, cache, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    write_set(site.folder, shards=24, each=4)
    loader, batches = streamed(fl.open(site.url, cache=cache), 2, on_error="skip"), []
    downloads(site)
    site.status = lambda address: 503 if len(site.requests) > 14 else None
    with pytest.raises(DataError, match="could not be read in 8 attempts"):
        batches.extend(loader)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("feedline-sh")]
    site.status = lambda address: None
    loader.load_state_dict(loader.state_dict())
    assert rows([*batches, *loader]) == rows(streamed(fl.open(site.folder)))


def test_leaving_a_stalled_pass_is_quick(site, cache):
    write_set(site.folder, shards=40, each=4)
    batches = iter(streamed(fl.open(site.url, cache=cache), 1))
    next(batches)
    site.flowing.clear()
    began = time.monotonic()
    batches.close()
    assert time.monotonic() - began < 60 and not os.listdir(cache / "copies/window")


def test_a_full_disk_is_a_named_error(site, cache, monkeypatch):
    resource = pytest.importorskip("resource")
    write_set(site.folder)
    list(loader := streamed(fl.open(site.url, cache=cache)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # Longer writes now fail.
    try:
        with pytest.raises(DataError, match=r"cannot be copied to .*window.*Free some"):
            list(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    usage = window.shutil.disk_usage(cache)
    monkeypatch.setattr(window.shutil, "disk_usage", lambda path: usage._replace(free=0))
    with pytest.raises(DataError, match="no room"):
        list(loader)


def test_room_that_another_pass_holds_is_not_awaited_for_ever(site, cache, monkeypatch):
    monkeypatch.setattr(stream, "ROOM_SECONDS", 0.1)
    size = write_set(site.folder, shards=40)[0].stat().st_size
    data = fl.open(site.url, cache=cache, copy_gb=5.5e-9 * size)
    next(holder := iter(streamed(data, 1)))
    with pytest.raises(DataError, match="raise copy_gb"):
        list(streamed(data, seed=1))
    assert len(list(holder)) == 319


def test_many_shards_open_without_a_request_for_each(site, cache):
    content = WRITERS["tar"](range(2))
    for shard in range(300):
        write(site.folder / f"{shard:03}.tar", content)
    run("index", site.folder, "--out", site.folder, "--no-seek-indexes")
    write(site.folder / "007.tar", WRITERS["tar"](range(9)))
    for source in (site.url, site.url + "{000..299}.tar"):
        site.requests.clear()
        data = fl.open(source, cache=cache)
        assert len(data) == 600 and len(site.requests) < 30
    with pytest.raises(SampleError, match="has changed"):
        list(streamed(data[:20]))


def test_a_shard_that_the_counts_list_is_missed(tmp_path, caplog):
    paths = write_set(tmp_path)
    run("index", tmp_path, "--out", tmp_path)
    paths[3].unlink()
    assert "are gone: 1" in str(fl.open(tmp_path)) and "003.tar" in caplog.text
    for text in (b"", b"[]", b'{"version": 1, "shards": {"a": {"samples": -1, "size": 1}}}'):
        write(tmp_path / "feedline-counts.json", text)
        with pytest.raises(DataError, match="does not give the shards' counts"):
            fl.open(tmp_path)
    assert len(fl.open(tmp_path, counts=False)) == COUNT - 8


def test_index_writes_only_where_it_is_told(site, cache, tmp_path):
    write_set(site.folder, "parquet")
    before = sorted(os.listdir(site.folder))
    assert run("index", site.url, "--out", tmp_path / "side", "--json").json["samples"] == COUNT
    assert sorted(os.listdir(site.folder)) == before and downloads(site)
    data = fl.open(site.url, cache=cache, counts=tmp_path / "side")
    assert list(downloads(site)) == ["/000.parquet"]
    assert sorted(rows(streamed(data))) == oracle(site.folder)
    assert "--overwrite" in refusal("index", site.url, "--out", tmp_path / "side")
    assert "cannot be written" in refusal("index", site.url, "--out", site.url)
    assert "--out" in refusal("index", site.url, "--ray")


@pytest.mark.parametrize("shuffle", ["shards", True])
def test_seek_indexes_travel_and_need_no_trust(site, cache, tmp_path, shuffle):
    photos = write_photos(tmp_path / "photos", count=12, size=(200, 300))
    site.folder.rmdir()
    run("pack", tmp_path / "photos", site.folder, "--shard-mb", 0.05, "--seek-indexes")
    steps = [T.RandomResizedCrop(16)]
    wanted = rows(fl.Loader(fl.open(site.folder, counts=False), steps, 5, shuffle))
    files = sorted((site.folder / "feedline-seek").iterdir())
    loader = fl.Loader(fl.open(site.url, cache=cache), steps, 5, shuffle, cache=cache)
    assert rows(loader) == wanted and len(files) > 2

    # The decoder's own look-up finds an index for each image, and it made none itself.
    store = loader._engine.seek_store
    assert all(has_index(store, path.read_bytes()) for path in photos)
    assert bytes_in(cache / "seek") <= sum(file.stat().st_size for file in files)
    assert bool(bytes_in(cache / "seek")) == (shuffle is True)

    contents, random = [file.read_bytes() for file in files], np.random.default_rng(0)
    for file, content in zip(files, contents, strict=True):
        spoilt = np.frombuffer(content, np.uint8).copy()
        spoilt[random.integers(16, len(spoilt), 30)] ^= 0x55
        file.write_bytes(spoilt.tobytes())
    files[0].unlink()
    files[1].write_bytes(contents[2][:100])
    for path in [*cache.glob("listings/*"), *cache.glob("seek/*")]:
        path.unlink()
    assert rows(fl.Loader(fl.open(site.url, cache=cache), steps, 5, shuffle, cache=cache)) == wanted
