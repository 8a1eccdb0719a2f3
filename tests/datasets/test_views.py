import hashlib
import json
import random

import numpy as np
import pytest

import feedline as fl
from tests.support.listings import make_files, read_labels, read_names


def listed(count, root="/data", **arguments):
    """Classes a, b and c in the proportions 1:2:7. No file is read."""
    table = {
        "image": [f"{i:04}.jpg" for i in range(count)],
        "label": ["abbccccccc"[i % 10] for i in range(count)],
        "patient": [i // 7 for i in range(count)],
    }
    return fl.open(table, root=root, check=False, fields=["patient"], **arguments)


def numbers(dataset):
    return [int(dataset.key(i)[-8:-4]) for i in range(len(dataset))]


def with_labels(labels, **arguments):
    names = [f"{i}.jpg" for i in range(len(labels))]
    return fl.open(names, label=labels, check=False, **arguments)


def delivered(dataset):
    rows = np.arange(len(dataset))
    return dataset.samples(rows).columns(rows)["label"].tolist()


def test_indexing():
    dataset = listed(10)
    assert numbers(dataset[::-3][[0, -1, 0]]) == [9, 0, 9]
    assert numbers(dataset[dataset.labels == 1]) == [1, 2]
    assert (len(dataset[[]]), dataset[:1].classes) == (0, ["a", "b", "c"])
    for outside in 10, [0, -11]:
        with pytest.raises(IndexError, match="outside a dataset of 10"):
            dataset[outside]
    with pytest.raises(fl.FeedlineError, match="outside"):
        dataset.samples(np.array([10]))


def test_a_sample_stays_in_its_split_on_any_machine_as_files_are_added():
    parts = [numbers(part) for part in listed(2000).split(0.7, 0.2)]
    assert sorted(parts[0] + parts[1] + parts[2]) == list(range(2000))
    assert np.allclose(list(map(len, parts)), [1400, 400, 200], atol=60)
    fewer = [numbers(part) for part in listed(500, root="/elsewhere").split([0.7, 0.2, 0.1])]
    assert fewer == [[n for n in part if n < 500] for part in parts]
    assert numbers(listed(2000).split(0.7, seed=1)[0]) != parts[0]
    # The documented rule, which must never change.
    digests = [hashlib.blake2b(b"split 0\0%04d.jpg" % n, digest_size=8) for n in range(2000)]
    assert parts[0] == [n for n, d in enumerate(digests) if int(d.hexdigest(), 16) < 0.7 * 2**64]


@pytest.mark.parametrize("group", ["patient", lambda key: int(key[:4]) // 7])
def test_groups_stay_whole(group):
    first, second = ({n // 7 for n in numbers(p)} for p in listed(700).split(0.5, group=group))
    assert first.isdisjoint(second)
    assert 35 < len(first) < 65


def test_stratified_split_and_subsample_are_exact_per_class():
    dataset = listed(1000)
    train, val = dataset.split(0.8, 0.2, stratify=True)
    assert np.bincount(val.labels).tolist() == [20, 40, 140]
    assert np.bincount(dataset.subsample(0.29).labels).tolist() == [29, 58, 203]
    assert np.bincount(train.subsample(per_class=100).labels).tolist() == [80, 100, 100]
    assert set(numbers(dataset.subsample(0.1))) < set(numbers(dataset.subsample(0.5)))


@pytest.mark.parametrize(
    ("size", "shares", "counts"),
    [(5, (0.8, 0.1, 0.1), [800, 100, 100]), (5, (0.6, 0.05, 0.05), [600, 50, 50, 300])],
)
def test_a_stratified_split_of_small_classes_fills_every_part(size, shares, counts):
    names = [f"{n}.jpg" for n in range(200 * size)]
    dataset = fl.open(names, label=np.arange(len(names)) % 200, check=False)
    parts = dataset.split(*shares, stratify=True)
    assert list(map(len, parts)) == counts
    assert parts[0].fingerprint == dataset.split(shares[0], stratify=True)[0].fingerprint
    assert len({part.key(i) for part in parts for i in range(len(part))}) == len(names)
    assert np.bincount(parts[1].labels).max() == 1


def test_filter():
    dataset = listed(20)
    assert numbers(dataset.filter(label=["a", 1], patient=0)) == [0, 1, 2]
    assert numbers(dataset.filter(lambda s: s["patient"] == 2 and "9" in s["key"])) == [19]
    assert dataset.filter(label="c").classes == dataset.classes


def test_joins(tmp_path):
    make_files(tmp_path, ["a/0.jpg", "b/1.jpg"])
    folder = fl.open(tmp_path)
    memory = fl.open([b"x", b"y"], label=["b", "a"])
    both = (folder + memory + folder[:1])[::-1]
    assert read_names(both) == ["a/0.jpg", "y", "x", "b/1.jpg", "a/0.jpg"]
    assert read_labels(both) == both.labels.tolist() == [0, 0, 1, 1, 0]
    assert both.samples(np.arange(5)).columns(np.array([3, 1, 2]))["label"].tolist() == [1, 0, 1]
    assert (with_labels([1]) + with_labels([4])).num_classes == 5
    with pytest.raises(fl.ConfigError, match="only one has 'b'"):
        folder + with_labels(["a"])
    with pytest.raises(fl.ConfigError, match="kind and shape"):
        with_labels([1]) + with_labels([0.5])


def test_label_maps():
    dataset = listed(4)
    merged = dataset.map_labels({"a": "y", "b": "x", 2: "y"})
    assert (merged.classes, delivered(merged)) == (["x", "y"], [1, 0, 0, 1])
    turned = dataset.map_labels([2, 0, 1])
    assert (turned.classes, delivered(turned)) == (["b", "c", "a"], [2, 0, 0, 1])
    assert delivered(with_labels([1, -1, 3]).map_labels(lambda label: label - 1)) == [0, -1, 2]
    assert delivered(with_labels([[0, 2], [1]]).map_labels([1, 0, 1])) == [[0, 1], [1, 0]]
    assert delivered(dataset[:1].map_labels({"a": 5})) == [5]
    with pytest.raises(fl.DataError, match=r"0003\.jpg: its label 2 is outside"):
        dataset.map_labels({"a": 0, "b": 1})


def test_folders_named_by_number(tmp_path):
    folders = fl.open(make_files(tmp_path, ["1/a.jpg", "10/a.jpg", "2/a.jpg"]))
    assert (read_labels(folders), read_labels(folders.numbered())) == ([0, 1, 2], [1, 10, 2])
    assert delivered(with_labels([2], classes=folders.numbered().classes)) == [2]
    with pytest.raises(fl.ConfigError, match="name or its position"):
        with_labels([2], classes=folders.classes)


def test_imagenet_label_spaces(tmp_path):
    synsets = [f"n{number:08}" for number in range(1000)]
    order = random.Random(0).sample(range(1000), 1000)
    tables = [tmp_path / name for name in ("encoding.json", "map_clsloc.txt", "words.txt")]
    tables[0].write_text(json.dumps(dict(zip(synsets, map(float, order), strict=True))))
    tables[1].write_text("".join(f"{s} {n + 1} x\r\n" for s, n in zip(synsets, order, strict=True)))
    tables[2].write_text("".join(f"{synset} a, b\n" for synset in synsets), "utf-8-sig")
    whole = with_labels(synsets)
    slim = whole.imagenet_labels("slim")
    assert (delivered(slim), slim.classes) == (list(range(1, 1001)), ["background", *synsets])
    assert delivered(slim.imagenet_labels("caffe")) == list(range(1000))
    for table in tables[:2]:
        shuffled = slim.imagenet_labels("shufflenet", table=table)
        assert (delivered(shuffled), shuffled.classes[order[5]]) == (order, synsets[5])
        back = with_labels(order[:3]).imagenet_labels("caffe", "shufflenet", table)
        assert delivered(back) == [0, 1, 2]
    part = with_labels([synsets[7], synsets[278]])
    assert delivered(part.imagenet_labels("caffe", table=tables[2])) == [7, 278]
    assert with_labels([0]).imagenet_labels("slim", origin="caffe").num_classes == 1001
    for refused, advice in [
        (lambda: part.imagenet_labels("caffe"), "table="),
        (lambda: whole.imagenet_labels("shufflenet", table=tables[2]), "follow no rule"),
        (lambda: with_labels([3]).imagenet_labels("slim"), "origin="),
        (lambda: part.map_labels(3), "a dict, a sequence or a function"),
        (lambda: with_labels([0]).imagenet_labels("caffe", origin="slim"), "label 0 is outside"),
    ]:
        with pytest.raises(fl.FeedlineError, match=advice):
            refused()


def test_one_hot():
    assert delivered(listed(10).one_hot()[2:4]) == [[0, 1, 0], [0, 0, 1]]
    assert delivered(with_labels([1]).one_hot(3)) == [[0, 1, 0]]
    with pytest.raises(fl.DataError, match=r"1\.jpg: it has no label"):
        with_labels([1, -1]).one_hot()


def test_weights_follow_their_samples():
    balanced = listed(100).balanced()
    assert np.allclose(np.bincount(balanced.labels, balanced.weights), 1)
    weighted = listed(20).weighted("patient")[[19, 7]]
    assert weighted.weights.tolist() == [2, 1]
    assert np.allclose((weighted + listed(10)[:1]).weights, [4 / 3, 2 / 3, 1])


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d: d.split(80, 20),
        lambda d: d.split(0.8, 0.3),
        lambda d: d.split(),
        lambda d: d.split(0.5, group="ward"),
        lambda d: d.subsample(10),
        lambda d: d.filter(label="z"),
        lambda d: d[[0.5]],
        lambda d: d[[True]],
        lambda d: d.weighted([1]),
        lambda d: d.weighted([-1] + [1] * 9),
        lambda d: d.weighted([np.nan] * 10),
        lambda d: d.map_labels([0.5, 1, 2]),
        lambda d: d.map_masks({0: 1}),
        lambda d: d.numbered(),
        lambda d: d.one_hot() + d,
    ],
)
def test_bad_arguments_fail_at_once(misuse):
    with pytest.raises(fl.ConfigError):
        misuse(listed(10))
