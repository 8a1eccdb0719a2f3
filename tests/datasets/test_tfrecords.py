import gzip
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.formats import tfrecord
from tests.support.images import encoded, noise
from tests.support.shards import (
    assert_holds,
    columns,
    jpeg,
    record,
    slim_records,
    stored,
    tar_bytes,
    write,
)
from tests.support.shared import DATA, needs_data

COMPRESSIONS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress}
compressions = pytest.mark.parametrize("compress", COMPRESSIONS.values(), ids=COMPRESSIONS)
SIDES = ("ymin", "xmin", "ymax", "xmax")
BOXES = np.array([[0.125, 0.25, 0.5, 0.75], [0, 0, 1, 1]], np.float32)


def opened(tmp_path, examples, **arguments):
    return fl.open(write(tmp_path / "a.tfrecord", map(record, examples)), **arguments)


@compressions
@pytest.mark.parametrize("cache", [None, False])
def test_shards_open_by_folder_pattern_or_list(tmp_path, compress, cache):
    parts = [range(4), (), range(4, 9)]
    paths = [
        write(tmp_path / f"s-{i}.tfrecord", compress(b"".join(slim_records(part))))
        for i, part in enumerate(parts)
    ]
    write(tmp_path / "s-0.tfrecord.idx", b"0 12\n")
    for source in (tmp_path, tmp_path / "s-*", tmp_path / "s-{0..2}.tfrecord", paths):
        dataset = pickle.loads(pickle.dumps(fl.open(source, cache=cache)))
        assert_holds(dataset, range(9))
        assert dataset.classes == ["0", "1", "2"]
    assert dataset.key(4) == f"{paths[2]}, record 0 at offset 0"


def test_plain_local_shards_need_no_python_to_load(tmp_path):
    dataset = fl.open(write(tmp_path / "no suffix", slim_records(range(3))))
    assert not dataset.samples(np.arange(3)).needs_preparing
    assert_holds(dataset, range(3))


def test_a_length_that_looks_like_gzip_is_still_plain(tmp_path):
    sizes = (
        record({"image": jpeg(0), "label": 0, "pad": bytes(n)}) for n in range(558_000, 560_000)
    )
    data = next(one for one in sizes if one.startswith(b"\x1f\x8b\x08"))
    assert_holds(fl.open(write(tmp_path / "a.tfrecord", data)), [0])


@pytest.mark.parametrize(
    ("image", "label", "boxes"),
    [
        ("image/encoded", "image/class/label", "image/object/bbox/"),
        ("image", "label", ""),
        ("image", "label", "objects/bbox"),
    ],
)
def test_feature_conventions(tmp_path, image, label, boxes):
    def sides(count):
        if boxes == "objects/bbox":
            return {boxes: BOXES[:count].ravel()}
        return {boxes + side: BOXES[:count, i] for i, side in enumerate(SIDES)}

    examples = [{image: jpeg(n), label: n, **(sides(n) if n else {})} for n in range(3)]
    dataset = opened(tmp_path, examples)
    assert_holds(dataset, range(3))
    expected = [BOXES[:n].tolist() for n in range(3)]
    assert [sample.boxes.tolist() for sample in stored(dataset)[0]] == expected
    delivered = columns(opened(tmp_path, examples, fields=["boxes"]))["boxes"]
    assert [some.tolist() for some in delivered] == expected


def test_boxes_come_as_stored_and_must_have_four_sides(tmp_path):
    wild = dict(zip(SIDES, [-0.5, np.nan, 1.001, 0.5], strict=True))
    samples, errors = stored(
        opened(tmp_path, [{"image": jpeg(0), **b} for b in (wild, {"xmin": 0.5})])
    )
    np.testing.assert_array_equal(samples[0].boxes, np.float32([list(wild.values())]))
    assert "box sides differ" in errors[0].cause


def test_other_names_are_given_by_argument(tmp_path):
    mask = encoded(noise(24, 32, 0), "PNG")
    examples = [{"pic": jpeg(n), "y": n % 3, "seg": mask} for n in range(4)]
    with pytest.raises(fl.DataError, match=r"a.tfrecord, record 0.*'pic', 'seg', 'y'.*image="):
        opened(tmp_path, examples)
    with pytest.raises(fl.DataError, match=r"no feature 'z'.*'pic', 'seg', 'y'.*label="):
        opened(tmp_path, examples, image="pic", label="z")
    dataset = opened(tmp_path, examples, image="pic", label="y", mask="seg")
    assert_holds(dataset, range(4))
    assert dataset[3]["mask"] == mask


def test_plain_pixels_with_their_size(tmp_path):
    pixels = [noise(5 + n, 7, seed=n) for n in range(2)]
    examples = [{"image_raw": p.tobytes(), "height": len(p), "width": 7} for p in pixels]
    np.testing.assert_array_equal(opened(tmp_path, examples)[1]["image"], pixels[1])


@pytest.mark.parametrize(
    ("values", "expected", "classes"),
    [
        ([5, -1, 1 << 40], [5, -1, 1 << 40], []),
        ([b"dog", b"cat", b"dog"], [1, 0, 1], ["cat", "dog"]),
        ([0.5, 2.0, -1.25], [0.5, 2.0, -1.25], []),
        ([[0, 2], 1, [0, 1, 2]], [[1, 0, 1], [0, 1, 0], [1, 1, 1]], ["0", "1", "2"]),
    ],
)
def test_kinds_of_label(tmp_path, values, expected, classes):
    dataset = opened(tmp_path, [{"image": jpeg(0), "label": value} for value in values])
    assert columns(dataset)["label"].tolist() == expected
    assert dataset.classes == classes


@compressions
def test_fields(tmp_path, compress):
    examples = [
        {
            "image": jpeg(n),
            "id": n,
            "pair": [n, 0.5],
            "tags": np.arange(n),
            "text": f"é{n}".encode(),
        }
        | {"raw": bytes([255, n]), "image/object/class/label": n}
        for n in range(3)
    ]
    path = write(tmp_path / "a.tfrecord", compress(b"".join(map(record, examples))))
    names = ["id", "pair", "tags", "raw", "image/object/class/label"]
    dataset = fl.open(path, fields={**dict.fromkeys(names), "text": str.upper})
    batch = columns(dataset)
    assert batch["id"].tolist() == [0, 1, 2] and batch["pair"].tolist()[2] == [2, 0.5]
    assert batch["text"] == ["É0", "É1", "É2"] and batch["raw"][1] == b"\xff\x01"
    assert [tags.tolist() for tags in batch["tags"]] == [[], [0], [0, 1]]
    assert isinstance(batch["image/object/class/label"], list)
    assert isinstance(columns(dataset[[1]])["tags"], list)
    assert dataset.source.column("id").tolist() == [0, 1, 2]
    assert stored(dataset)[0][2].image.data == jpeg(2)


def test_a_missing_feature_names_the_record_and_those_found(tmp_path):
    whole = {"image": jpeg(0), "label": 0, "id": 1}
    examples = [whole, *({k: v for k, v in whole.items() if k != name} for name in whole)]
    errors = stored(opened(tmp_path, examples, fields=["id"]))[1]
    assert [error.cause for error in errors] == [
        "it has no feature 'image'; its features are 'id', 'label'",
        "it has no feature 'label'; its features are 'id', 'image'",
        "it has no feature 'id'; its features are 'image', 'label'",
    ]
    assert errors[0].key.endswith(f"a.tfrecord, record 1 at offset {len(record(whole))}")


def test_labels_are_not_lost_because_the_first_shard_has_none(tmp_path):
    write(tmp_path / "a.tfrecord", record({"image/encoded": jpeg(0)}))
    assert fl.open(tmp_path).labels.tolist() == [-1]
    write(tmp_path / "b.tfrecord", slim_records([1, 2]))
    assert "image/class/label" in assert_holds(fl.open(tmp_path), [1, 2], lost=1)[0].cause
    write(tmp_path / "c.tar", tar_bytes({"0.jpg": jpeg(0)}))
    with pytest.raises(fl.DataError, match=r"c\.tar is a tar file among TFRecord files"):
        fl.open(tmp_path)


def test_slim_directory(tmp_path):
    for split, numbers in (("train", range(5)), ("validation", range(5, 7))):
        write(tmp_path / f"flowers_{split}_00000-of-00001.tfrecord", slim_records(numbers))
    write(tmp_path / "labels.txt", "\ufeff0:background\r\n2:c: é\r\n1:b\r\n3:d\r\n\r\n".encode())
    with pytest.raises(fl.DataError, match=r"splits 'train', 'validation'.*split="):
        fl.open(tmp_path)
    with pytest.raises(fl.DataError, match=r"split='test'.*'train', 'validation'"):
        fl.open(tmp_path, split="test")
    dataset = fl.open(tmp_path, split="validation")
    assert_holds(dataset, [5, 6])
    assert dataset.classes == ["background", "b", "c: é", "d"]
    write(tmp_path / "labels.txt", b"0:a\n1:b")
    with pytest.raises(fl.DataError, match=r"record 2 at offset.*label 2 is outside"):
        fl.open(tmp_path, split="train")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("label.labels.txt", "x\ny\nz\n"),
        ("integer_encoding.json", json.dumps({"z": 2, "x": 0, "y": 1})),
    ],
)
def test_other_files_of_class_names(tmp_path, name, content):
    write(tmp_path / name, content.encode())
    assert opened(tmp_path, [{"image": jpeg(0), "label": 1}]).classes == ["x", "y", "z"]


@compressions
@pytest.mark.parametrize("part", ["length", "length's CRC", "image", "label", "CRC"])
def test_a_damaged_record_is_the_only_loss(tmp_path, compress, part):
    records = slim_records(range(5))
    at = {"length": 7, "length's CRC": 9, "image": 200, "label": -5, "CRC": -1}[part]
    damaged = bytearray(records[2])
    damaged[at] ^= 0x40
    data = b"".join([*records[:2], damaged, *records[3:]])
    dataset = fl.open(write(tmp_path / "a.tfrecord", compress(data)))
    (error,) = assert_holds(dataset, [0, 1, 3, 4], lost=1)
    assert f"a.tfrecord, record 2 at offset {len(records[0] + records[1])}: " in str(error)
    assert "damaged" in error.cause and dataset.num_classes <= 3


@compressions
def test_a_cut_shard_counts_as_a_loss(tmp_path, compress):
    data = compress(b"".join(slim_records(range(4))))
    (error,) = assert_holds(fl.open(write(tmp_path / "a.tfrecord", data[:-50])), range(3), lost=1)
    assert "record 3 at offset" in error.key and "cut short" in error.cause


@pytest.mark.parametrize(("size", "words"), [(1 << 29, "cut short"), (1 << 60, "larger than")])
def test_a_huge_length_allocates_nothing(tmp_path, size, words):
    header = tfrecord.framed(struct.pack("<Q", size))[12:]
    data = gzip.compress(b"".join([*slim_records([0]), header, bytes(40)]))
    assert (
        words in assert_holds(fl.open(write(tmp_path / "a.tfrecord", data)), [0], lost=1)[0].cause
    )


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs", tfrecord.framed(b"\xff text")])
def test_files_without_examples_are_refused(tmp_path, data):
    with pytest.raises(fl.DataError, match=r"a\.tfrecord"):
        fl.open(write(tmp_path / "a.tfrecord", data))


def test_a_rewritten_shard_is_never_read_with_old_labels(tmp_path):
    old = fl.open(write(tmp_path / "a.tfrecord", slim_records([4])))
    new = fl.open(write(tmp_path / "a.tfrecord", slim_records([4], classes=2)))
    assert "changed since" in assert_holds(old, [], lost=1)[0].cause
    assert_holds(new, [4], classes=2)


def test_framing_is_cached(tmp_path):
    path, cache = write(tmp_path / "a.tfrecord", slim_records(range(3))), tmp_path / "cache"

    def entries():
        fl.open(path, cache=cache)
        return {entry: entry.stat().st_ino for entry in (cache / "listings").iterdir()}

    first = entries()
    assert first and entries() == first


def test_splits_do_not_depend_on_place_or_added_shards(tmp_path):
    write(tmp_path / "a" / "s1.tfrecord", slim_records(range(20)))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    write(tmp_path / "b" / "s0.tfrecord", slim_records(range(20, 25)))
    few, more = (fl.open(tmp_path / name).source for name in "ab")
    assert few.relative_keys(np.arange(20)) == more.relative_keys(np.arange(5, 25))


@pytest.mark.skipif(os.name != "posix", reason="sets a POSIX limit")
def test_many_shards_take_few_files_and_no_fsspec(tmp_path):
    for n in range(300):
        write(tmp_path / f"{n:03}.tfrecord", slim_records([n % 3]))
    program = """if True:
        import resource, sys, feedline as fl
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        dataset = fl.open(sys.argv[1])
        print(sum(dataset[i]["label"] for i in range(300)), "fsspec" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]).split() == [
        b"300",
        b"False",
    ]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_reads_what_tensorflow_writes(tmp_path, compression):
    tf = pytest.importorskip("tensorflow")
    with tf.io.TFRecordWriter(str(tmp_path / "train-00000-of-00001"), compression) as writer:
        for n in range(5):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(jpeg(n))
            example.features.feature["label"].int64_list.value.append(n % 3)
            writer.write(example.SerializeToString())
    assert_holds(fl.open(tmp_path, split="train"), range(5))


@needs_data
@pytest.mark.parametrize(
    ("folder", "count", "boxed"),
    [("imagenet-style", 25, False), ("object-detection", 40, True), ("tfds-style", 128, False)],
)
def test_real_files(folder, count, boxed, tmp_path):
    samples, errors = stored(fl.open(DATA / "tfrecord" / folder))
    assert len(samples) == count and not errors
    assert all(
        bool(len(sample.boxes)) == boxed != (sample.columns["label"] >= 0) for sample in samples
    )
    with Image.open(write(tmp_path / "last", samples[-1].image.data)) as image:
        image.load()


@needs_data
def test_real_gzip_file_of_text_in_place_of_images():
    dataset = fl.open(DATA / "tfrecord" / "gzip", fields=["image_name"])
    assert columns(dataset)["image_name"][0] == "cat-800x600-2.jpg"
    assert [error.cause for error in stored(dataset)[1]] == 2 * ["it is not an image file"]
