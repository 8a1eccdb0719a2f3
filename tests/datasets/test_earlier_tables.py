"""Tables and shards that version 0.1 read otherwise, with the fingerprints that its states have."""

import json
import re

import pytest

import feedline as fl
from tests.support.listings import make_files
from tests.support.shards import record, tar_bytes, write
from tests.support.web import serving


def listed(text):
    return lambda site: write(make_files(site.folder, ["a.jpg", "b.jpg"]) / "t.csv", text.encode())


def signed(site):
    pytest.importorskip("aiohttp")
    return {"image": [f"{site.url}/{name}.jpg?token=1" for name in "ab"]}


def categorical(site):
    pandas = pytest.importorskip("pandas")
    images = [str(make_files(site.folder, [name]) / name) for name in ("a.jpg", "b.jpg")]
    return pandas.DataFrame({"image": images, "label": pandas.Categorical(["x", "z"], [*"zyx"])})


def zeroed_tar(site):
    write(site.folder / "0.tar", tar_bytes({"a.jpg": b"a", "a.cls": b"1"}))
    return write(site.folder / "1.tar", bytes(1024)).parent


def short_tfrecord(site):
    notes = {"splits": [{"name": "train", "shardLengths": ["2"]}]}
    write(site.folder / "dataset_info.json", json.dumps(notes).encode())
    return write(site.folder / "a-train.tfrecord-00000-of-00001", record({"image": b"a"})).parent


def class_lists(*texts):
    def make(site):
        for folder, text in zip("xy", texts, strict=False):
            write(site.folder / folder / "0.tar", tar_bytes({"a.jpg": b"a", "a.cls": b"1"}))
            write(site.folder / folder / "labels.txt", text)
        return site.folder / "*/*.tar"

    return make


CASES = {
    "id under a header": (listed("file,label\na,x\nb.jpg,y\n"), {"comments": True}),
    "longer list": (class_lists(b"0:a\n1:b", b"0:a\n1:b\n2:c"), {"classes": ["a", "b"]}),
    "comment": (listed("label,id\n#,a\nx,b\n"), {"comments": True}),
    "first row": (listed("a,bird\nb.jpg,cat\n"), {"header": True}),
    "signed": (signed, {"signed_keys": True}),
    "categorical": (categorical, {"label_kind": "name"}),
    "zeroed tar": (zeroed_tar, {"check": False}),
    "short TFRecord": (short_tfrecord, {"check": False}),
}
STATE = {"version": 1, "shuffle": False, "repeats": 1, "seed": 0}
STATE |= {"first_epoch": 0, "epoch": 0, "position": 0}
SAVED = {
    "id under a header": (1, "a4c1b0526070ce19df5248b92f4a5a4d"),
    "longer list": (2, "fc0c6cb90c21489160a07230eb77425c"),
    "comment": (1, "d643a5f886b81e7c8a9449d0786d131e"),
    "first row": (1, "d37f66d11abc0ccd309751673db69901"),
    "signed": (2, "e0f892d15d8cfe5210c0a3ec0db5c6f7"),
    "categorical": (2, "f3e08111b7eb33891044e66b82d0e522"),
    "zeroed tar": (1, "2dce70ff90469257b8e9b1bc2cd76a25"),
    "short TFRecord": (1, "241029302c4b719f7ff166464ab18dcd"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_argument_continues_an_earlier_state(tmp_path, case):
    make, arguments = CASES[case]
    [(name, value)] = arguments.items()
    state = STATE | dict(zip(("samples", "data"), SAVED[case], strict=True))
    with serving(tmp_path / "data") as site:
        source = make(site)
        with pytest.raises(fl.ConfigError, match=re.escape(f"{name}={value!r}")):
            fl.Loader(fl.open(source), [], 1).load_state_dict(state)
        loader = fl.Loader(fl.open(source, **arguments), [], 1)
        loader.load_state_dict(state)
        assert loader.state_dict() == state


def test_a_state_from_a_class_file_in_utf16_is_continued(tmp_path):
    state = STATE | {"samples": 1, "data": "93d0815e6070d3af816d9064d1f98a9f"}
    with serving(tmp_path) as site:
        source = class_lists("0:a\n1:b".encode("utf-16"))(site)
    with pytest.raises(fl.ConfigError, match="check=False"):
        fl.Loader(fl.open(source, encoding="utf-16"), [], 1).load_state_dict(state)
    loader = fl.Loader(fl.open(source, check=False), [], 1)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
