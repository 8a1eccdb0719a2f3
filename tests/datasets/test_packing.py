import io
import json
import os

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.datasets.packing import pack
from tests.support.images import encoded, noise, write_photos
from tests.support.shards import columns, jpeg, record, stored, write

formats = pytest.mark.parametrize("format", ["tfrecord", "webdataset"])


@pytest.fixture
def photos(tmp_path):
    write_photos(tmp_path / "photos", count=30, size=(30, 50))
    write(tmp_path / "photos" / "class0" / "really.a.png.jpg", encoded(noise(9, 9), "PNG"))
    return fl.open(tmp_path / "photos")


def pairs(dataset):
    return [(sample.image.data, sample.columns["label"]) for sample in stored(dataset)[0]]


@formats
def test_shards_hold_the_original_bytes_shuffled(photos, tmp_path, format):
    packed = pack(photos, tmp_path / "out", format, shard_mb=0.02)
    dataset = fl.open(tmp_path / "out")
    assert len(packed.shards) > 1 and packed.count == 31 and dataset.classes == photos.classes
    assert sorted(pairs(dataset)) == sorted(pairs(photos))
    assert np.count_nonzero(np.diff(dataset.labels)) > 10
    again = pack(photos, tmp_path / "again", format, shard_mb=0.02)
    assert [s.read_bytes() for s in again.shards] == [s.read_bytes() for s in packed.shards]


def test_tensorflow_reads_them(photos, tmp_path):
    tf = pytest.importorskip("tensorflow")
    shards = pack(photos, tmp_path / "out", shard_mb=0.02).shards
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }
    records = tf.data.TFRecordDataset(list(map(str, shards)))
    examples = (tf.io.parse_single_example(one, features) for one in records)
    found = [tuple(example[name].numpy() for name in features) for example in examples]
    assert sorted(found) == sorted(pairs(photos))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_reads_them(photos, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    shards = pack(photos, tmp_path / "out", "webdataset", shard_mb=0.02).shards
    samples = webdataset.WebDataset(list(map(str, shards)), shardshuffle=False)
    found = [(image, int(label)) for image, label in samples.to_tuple("jpg;png", "cls")]
    assert sorted(found) == sorted(pairs(photos))


@formats
@pytest.mark.parametrize("label", [0.5, [0.25, 2.0], -1])
def test_other_labels_come_back(tmp_path, format, label):
    pack(fl.open([jpeg(0)], label=[label]), tmp_path / "out", format)
    assert fl.open(tmp_path / "out").labels.tolist() == [label]


def test_boxes_and_fields_come_back(tmp_path):
    features = {"image": jpeg(0), "ymin": 0.0, "xmin": 0.25, "ymax": 0.5, "xmax": 1.0}
    path = write(tmp_path / "a.tfrecord", record(features | {"caption": "é".encode(), "n": 4}))
    source = fl.open(path, fields=["caption", "n"])
    for format, names in [
        ("tfrecord", ["boxes", "caption", "n"]),
        ("webdataset", ["boxes.npy", "caption.txt", "n.json"]),
    ]:
        pack(source, tmp_path / format, format)
        batch = columns(fl.open(tmp_path / format, fields=names))
        found = [np.asarray(batch[name][0]).tolist() for name in names]
        assert found == json.loads('[[[0, 0.25, 0.5, 1]], "é", 4]')


@pytest.mark.parametrize(("format", "mask"), [("tfrecord", None), ("webdataset", "mask.png")])
def test_pixels_and_mapped_masks_become_png(tmp_path, format, mask):
    pixels, ids = noise(6, 8), noise(6, 8, 0) % 2
    source = fl.open([pixels], mask=[ids]).map_masks({0: 7, 1: 300})
    pack(source, tmp_path / "out", format)
    sample = fl.open(tmp_path / "out", mask=mask)[0]
    for name, expected in (("image", pixels), ("mask", np.where(ids, 300, 7))):
        np.testing.assert_array_equal(Image.open(io.BytesIO(sample[name])), expected)


def test_nothing_is_overwritten_unasked(photos, tmp_path):
    out = tmp_path / "out"
    pack(photos, out, shard_mb=0.02)
    with pytest.raises(fl.DataError, match="--overwrite"):
        pack(photos[:2], out)
    pack(photos[:2], out, overwrite=True)
    assert len(fl.open(out)) == 2
    write(out / "notes.txt", b"mine")
    with pytest.raises(fl.DataError, match=r"notes\.txt"):
        pack(photos, out, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["out", "photos"]


def test_an_interrupted_run_leaves_what_was_there(photos, tmp_path):
    pack(photos[:2], tmp_path / "out")

    def interrupt(count):
        if drafts := list(tmp_path.glob(".out*/1.part")):
            with pytest.raises(fl.DataError):  # what a killed run would leave
                fl.open(drafts[0].parent)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pack(photos, tmp_path / "out", shard_mb=0.005, overwrite=True, advance=interrupt)
    assert sorted(os.listdir(tmp_path)) == ["out", "photos"] and len(fl.open(tmp_path / "out")) == 2


def test_bad_samples_stop_it_or_are_counted(photos, tmp_path):
    write(tmp_path / "photos" / "class0" / "0000.jpg", b"<html>")
    with pytest.raises(fl.DataError, match=r"0000\.jpg: it is not an image.*--skip-bad"):
        pack(photos, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    packed = pack(photos, tmp_path / "out", skip_bad=True)
    assert (packed.count, len(packed.skipped), len(fl.open(tmp_path / "out"))) == (30, 1, 30)
