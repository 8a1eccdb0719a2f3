import gzip
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import feedline as fl
from feedline import transforms as T
from feedline.datasets.packing import pack
from feedline.storage import clients, remote, retries
from feedline.storage.store import Storage
from tests.support.shards import assert_holds, jpeg, parquet_bytes, slim_records, stored, write
from tests.support.web import Handler, serving

pytest.importorskip("aiohttp")

SIGNATURES = [
    "X-Amz-Algorithm=A&X-Amz-Credential={0}/us/s3&X-Amz-Date={0}&X-Amz-Signature={0}",
    "GoogleAccessId={0}&Expires={0}&Signature={0}",
    "sv=2024&st={0}&se={0}&sr=b&sp=r&sig={0}",
    "response-content-disposition=it's {0}&Policy={0}&Key-Pair-Id={0}&Signature={0}",
    "token={0}",
]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    def look_up(host, *more, real=socket.getaddrinfo, **named):
        assert host == "127.0.0.1"
        return real(host, *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    with serving(tmp_path / "site") as site:
        for n in range(12):
            write(site.folder / "photos" / f"class {n // 6}" / f"{n:02}.jpg", jpeg(n))
        site.photos = [f"{site.url}/photos/class {n // 6}/{n:02}.jpg" for n in range(12)]
        site.open = lambda path, **more: fl.open(f"{site.url}/{path}", cache=tmp_path, **more)
        yield site


@pytest.mark.parametrize("signature", SIGNATURES)
@pytest.mark.parametrize("form", ["/{}.jpg?", "/get?id={}&"])
def test_signing_again_changes_nothing(site, form, signature):
    form = site.url + form

    def opened(secret):
        return fl.open([form.format(n) + signature.format(secret) for n in range(40)])

    bare = fl.open([form.format(n)[:-1] for n in range(40)])
    for dataset in opened("one"), opened("two"):
        assert dataset.fingerprint == bare.fingerprint
        assert dataset.split(0.5)[0].fingerprint == bare.split(0.5)[0].fingerprint
    assert 0 < len(bare.split(0.5)[0]) < 40


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_pack_writes_no_signature(site, tmp_path, format):
    signed = [url.replace("//", "//me:hunter2@") + "?sig=hunter2" for url in site.photos]
    table = {"image": [f"{url}&unheard_of=hunter2" for url in signed], "source": signed}
    packed = pack(fl.open(table, fields=["source"]), tmp_path / "out", format)
    data = packed.shards[0].read_bytes()
    assert packed.count == 12 and b"class 0/03.jpg" in data and b"hunter2" not in data


def test_a_copy_outlasts_its_signature(site, tmp_path):
    for secret in "one", "two":
        assert fl.open([f"{site.photos[0]}?sig={secret}"], cache=tmp_path)[0]["image"] == jpeg(0)
    assert site.sent == len(jpeg(0))


@pytest.mark.parametrize("status", [401, 403, 404, 410, 451])
@pytest.mark.parametrize(("bad", "query"), [(3, ""), (0, "?sig=1")])
def test_a_refused_url_is_one_bad_sample(site, status, bad, query):
    site.status = lambda address: status if f"{bad:02}.jpg" in address else None
    loader = fl.Loader(
        fl.open([url + query for url in site.photos]), [T.Resize((8, 8))], 4, on_error="skip"
    )
    assert sum(len(batch["image"]) for batch in loader) == 11
    assert [error.index for error in loader.errors] == [bad]


def test_a_refused_shard_ends_the_pass_at_the_first_attempt(site):
    write(site.folder / "a.tfrecord", slim_records(range(3)))
    dataset = site.open("a.tfrecord", copy_gb=0)
    site.status, site.requests = lambda address: 403, []
    with pytest.raises(fl.DataError, match=r"403.*credentials") as caught:
        dataset[0]
    assert not isinstance(caught.value, fl.SampleError) and len(site.requests) == 1


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_a_file_that_was_replaced_fails(site, heeds_conditions):
    write(site.folder / "a.parquet", parquet_bytes([0, 1]))
    dataset, counted = site.open("a.parquet", counts=False), site.open("a.parquet")
    site.heeds_conditions = heeds_conditions
    write(site.folder / "a.parquet", parquet_bytes([1, 0]))
    with pytest.raises(fl.DataError, match="has changed"):  # It has yet to be indexed.
        stored(counted)
    samples, errors = stored(dataset)
    assert not samples and "has changed" in errors[0].cause
    assert "If-Match" in site.requests[-1][2]


def test_only_silence_is_timed(site, monkeypatch):
    monkeypatch.setattr(clients, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(retries, "ATTEMPTS", 1)
    site.pieces, site.pause = 30, 0.05
    assert Storage(copy_gb=0).read(site.photos[0]) == jpeg(0)
    site.flowing.clear()
    with pytest.raises(fl.DataError, match="nothing came for 1 s"):
        Storage(copy_gb=0).read(site.photos[0])


@pytest.mark.parametrize("source", ["shards", "shards/", "shards/train-*.tfrecord", "*/*.tfrecord"])
def test_shards_are_found_from_index_pages(site, source):
    for n in range(2):
        write(site.folder / "shards" / f"train-{n}.tfrecord", slim_records(range(3 * n, 3 * n + 3)))
    assert_holds(site.open(source), range(6))


@pytest.mark.parametrize("source", ["photos", "photos/*/*.jpg", "photos/**/*.jpg"])
def test_images_are_found_from_index_pages(site, source):
    dataset = site.open(source, label="folder")
    assert (dataset.classes, dataset[7]["image"]) == (["class 0", "class 1"], jpeg(7))
    assert dataset.fingerprint == fl.open(site.folder / "photos").fingerprint


def test_a_glob_needs_an_index_page(site):
    site.status = lambda address: 403
    with pytest.raises(fl.DataError, match=r"no index page.*braces"):
        site.open("shards/train-*.tfrecord")


STALLED = """
import sys
import feedline as fl

data = fl.open(sys.argv[1], cache=sys.argv[2])
print(flush=True), input()
list(fl.Loader(data, [fl.transforms.Resize((8, 8))], 2, threads=2))
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize(
    ("name", "when"), [("a.parquet", "pass"), ("a.tgz", "open"), ("a.gz", "pass")]
)
def test_ctrl_c_ends_a_stalled_read(site, tmp_path, name, when):
    records = gzip.compress(b"".join(slim_records(range(8))))
    write(site.folder / name, parquet_bytes(range(8)) if name == "a.parquet" else records)
    command = [sys.executable, "-c", STALLED, f"{site.url}/{name}", str(tmp_path / "cache")]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    if when == "open":
        site.flowing.clear()
    with subprocess.Popen(command, **pipes) as process:
        try:
            if when == "pass":
                process.stdout.readline()
                site.flowing.clear()
                for copy in (tmp_path / "cache" / "copies").glob("??/*"):
                    copy.unlink()
                process.stdin.write(b"\n"), process.stdin.flush()
            assert site.stalled.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT, process.stderr.read()
        finally:
            process.kill()


class Hub(Handler):
    """As much of the Hugging Face Hub as it takes to read the files at the top of a dataset."""

    def do_GET(self):
        if not self.path.startswith("/api/"):
            self.path = self.path.partition("/resolve/main")[2]
            return super().do_GET()
        files = [
            {
                "type": "file",
                "path": path.name,
                "size": path.stat().st_size,
                "oid": str(path.stat().st_mtime),
            }
            for path in self.server.folder.iterdir()
        ]
        data = json.dumps(files if "/tree/" in self.path else {"id": "me/set"}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    with serving(tmp_path / "hub", Hub) as site:
        # With these, the client asks no other host for anything.
        settings = {"ENDPOINT": site.url, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_OFFLINE": False}
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, site.url)
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = template
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        write(site.folder / "a.bin", bytes(1 << 20))
        storage = Storage({"endpoint": site.url, "token": False}, copy_gb=0)
        site.blob = storage.blob(storage.stat("hf://datasets/me/set/a.bin"))
        yield site


def test_the_hub_sends_only_what_is_asked_for(hub):
    assert hub.blob.read(100, 10) == bytes(10) and hub.sent == 10


def test_a_file_that_was_replaced_on_the_hub_fails(hub, monkeypatch):
    monkeypatch.setattr(remote, "HUB_SECONDS", 0)
    os.utime(hub.folder / "a.bin", (5, 5))
    with pytest.raises(fl.DataError, match="has changed"):
        hub.blob.read(100, 10)


def test_the_hub_is_not_asked_again_after_a_refusal(hub):
    hub.status, hub.requests = lambda address: 403, []
    with pytest.raises(fl.DataError, match="credentials"):
        hub.blob.read(100, 10)
    assert len(hub.requests) == 1
