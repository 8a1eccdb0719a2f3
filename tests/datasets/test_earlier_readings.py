"""Data that version 0.1 read otherwise. It wrote the states in earlier_readings.json."""

import json
import re
from pathlib import Path

import pytest

import feedline as fl
from tests.support.listings import make_tar, make_tree

TRAIN = [f"train/{name}/0.jpg" for name in "abc"]
TABLE = ("metadata.csv", "file_name,label\na/0.jpg,1\nb/0.jpg,0")
LABELLED = ["0.jpg", ("0.cls", "1")]

# The files (a tar is a dict's entry), what is opened, the arguments then, and those to add now.
CASES = {
    "val": ([*TRAIN, "val/a/0.jpg", "val/c/0.jpg"], "val", {}, {"classes": ["a", "c"]}),
    "lone class": ([*TRAIN, "val/c/0.jpg"], "val", {}, {"classes": ["c"]}),
    "wrapper": (["images/0.jpg"], "", {}, {"label": "folder"}),
    "wrapped classes": (["x/a/0.jpg", "x/b/0.jpg"], "", {}, {"label": "folder"}),
    "Tiny ImageNet": (
        [*TRAIN, "val/images/0.jpg", ("val/val_annotations.txt", "0.jpg\tc\t0\t1\t2\t3")],
        *("val", {}, {"label": "folder"}),
    ),
    "metadata": (["a/0.jpg", "b/0.jpg", TABLE], "", {}, {"label": "folder"}),
    "flat metadata": (
        ["0.jpg", ("metadata.csv", "file_name,label\n0.jpg,1")],
        *("", {}, {"label": False}),
    ),
    "img2dataset": (["0/0.jpg", "1/0.jpg", "0_stats.json"], "", {}, {"label": "folder"}),
    "Hive folders": (["label=3/0.jpg", "label=4/0.jpg"], "", {}, {"label": "folder"}),
    "masks": (["0.jpg", "0_mask.png"], "", {}, {"mask": False}),
    "HEIF": (["0.jpg", "1.heic"], "", {}, {"exclude": [".heic"]}),
    "flat with classes": (["0.jpg"], "", {"classes": ["a"]}, {"label": False}),
    "tar of classes": ({"a.tar": ["a/0.jpg", "b/0.jpg"]}, "a.tar", {}, {"label": False}),
    "dotted": ({"a.tar": ["c.1.jpg", ("c.1.cls", "1")]}, "a.tar", {}, {"label": False}),
    "hidden": ({"a.tar": ["x/0.jpg", "x/.old/0.jpg"]}, "a.tar", {}, {"hidden": True}),
    "masks in a tar": ({"a.tar": ["0.jpg", "0_mask.png"]}, "a.tar", {}, {"mask": False}),
    "inner folders": (
        {"a.tar": ["a/images/0.jpg", "b/images/0.jpg"]},
        *("a.tar", {"label": "folder"}, {"label": "parent"}),
    ),
    "Hive shards": ({"label=3/a.tar": ["0.jpg"]}, "*/*.tar", {}, {"label": False}),
    "merged": ({"train-0.tar": LABELLED, "evaluation-0.tar": LABELLED}, "", {}, {"split": "all"}),
    "year": (
        {"test-0.tar": LABELLED, "test2015-0.tar": LABELLED},
        *("", {"split": "test"}, {"split": "all"}),
    ),
    "unchanged folder": (["a/0.jpg", "b/x/0.jpg", "0.jpg"], "", {}, {}),
    "unchanged tar": ({"a.tar": ["x/a/0.jpg", "x/b/0.jpg"]}, "a.tar", {"label": "folder"}, {}),
    "unchanged val": ([*TRAIN, "val/c/0.jpg"], "val", {"classes": ["a", "b", "c"]}, {}),
}


def loader_of(name, root, **more):
    files, place, arguments, _ = CASES[name]
    if isinstance(files, dict):
        for path, members in files.items():
            make_tar(root / path, members)
    else:
        make_tree(root, files)
    return fl.Loader(fl.open(root / place, **arguments | more), [], 1)


@pytest.mark.parametrize("name", CASES)
def test_the_refusal_names_the_argument_that_loads_the_state(name, tmp_path):
    state = json.loads(Path(__file__).with_name("earlier_readings.json").read_text())[name]
    earlier = CASES[name][3]
    loader_of(name, tmp_path, **earlier).load_state_dict(state)
    for argument, value in earlier.items():
        with pytest.raises(fl.FeedlineError, match=re.escape(f"{argument}={value!r}")):
            loader_of(name, tmp_path).load_state_dict(state)
