"""Views, joins and packed shards keep each image's objects."""

import fsspec
import numpy as np
import pytest

import feedline as fl
from feedline.datasets.packing import pack
from feedline.errors import ConfigError, DataError
from tests.support.annotations import (
    EXPECTED,
    SCENES,
    coco,
    objects_in,
    scenes_in,
    write_coco,
    write_text,
    write_yolo,
)
from tests.support.images import noise


@pytest.fixture
def dataset(tmp_path):
    return fl.open(write_coco(tmp_path / "coco"))


@pytest.fixture(scope="module")
def varied():
    """Images with every kind of annotation, and what was given for each."""
    generator = np.random.default_rng(0)

    def mask():
        if (cut := int(generator.integers(200))) < 64:
            return {"size": [8, 8], "counts": [cut, 64 - cut]}
        return [
            generator.integers(9, size=2 * n).tolist() for n in generator.integers(3, 7, cut % 3)
        ]

    given = [
        {
            "boxes": [[0, 0, 2 + i, 3 + image] for i in range(count)],
            "labels": generator.integers(3, size=count).tolist(),
            "keypoints": generator.integers(1, 3, (count, 2, 3)).tolist(),
            "segmentation": [mask() for _ in range(count)],
            "image_id": image,
        }
        for image, count in enumerate(generator.integers(4, size=30).tolist())
    ]
    images = [noise(8, 8, seed=seed) for seed in range(30)]
    return fl.open(images, boxes=given, keypoints=True, instances=True, flip_order=[1, 0]), given


def assert_as_given(dataset, given):
    """Returns the ids of the dataset's images."""
    found = [sample["objects"] for sample in dataset]
    for objects in found:
        for name, expected in given[objects["image_id"]].items():
            value = objects[name]
            assert (value.tolist() if isinstance(value, np.ndarray) else value) == expected
    return [objects["image_id"] for objects in found]


def test_selections_and_joins(varied):
    dataset, given = varied
    first, second = dataset.split(0.5)
    assert sorted(assert_as_given(first + second, given)) == list(range(30))
    rows = np.random.default_rng(0).integers(45, size=80)
    mixed = (dataset[::-2] + dataset)[rows]
    ids = np.array([*range(29, -1, -2), *range(30)])[rows].tolist()
    assert assert_as_given(mixed, given) == ids
    together = mixed.samples(np.arange(80)).objects
    assert [together.of_image(i)["segmentation"] for i in range(80)] == [
        given[i]["segmentation"] for i in ids
    ]


def test_label_maps_move_the_ids_and_can_drop_objects(dataset):
    swapped = dataset.map_labels([1, 0])
    assert (scenes_in(swapped), swapped.category_ids.tolist()) == (EXPECTED, [7, 3])
    cats = dataset.map_labels({"cat": "cat", "dog": -1})
    assert (objects_in(cats), cats.category_ids.tolist()) == ([SCENES["a"][1:], [], []], [3])
    assert dataset.map_labels({"cat": "pet", "dog": "pet"}).category_ids.tolist() == [-1]
    with pytest.raises(DataError, match=r"a\.jpg: its label 1 is outside"):
        dataset.map_labels({"cat": 0})


def test_filters_see_the_objects(dataset):
    assert list(scenes_in(dataset.filter(label="cat"))) == ["a.jpg"]
    filled = dataset.filter(lambda sample: len(sample["objects"]["boxes"]))
    assert list(scenes_in(filled)) == ["a.jpg", "c.jpg"]
    for view in (dataset.balanced, dataset.one_hot, lambda: dataset.split(0.5, stratify=True)):
        with pytest.raises(ConfigError, match="one class for each sample"):
            view()


def test_formats_join_if_their_classes_and_parts_agree(dataset, tmp_path):
    write_yolo(tmp_path / "yolo/images", tmp_path / "yolo/labels")
    write_text(tmp_path / "yolo/classes.txt", "cat\ndog\n")
    both = dataset + fl.open(tmp_path / "yolo", boxes=True)
    assert objects_in(both) == [*SCENES.values()] * 2
    assert both.category_ids.tolist() == [-1, -1]
    listed = fl.open([tmp_path / "coco", tmp_path / "yolo"], boxes=True)
    assert listed.fingerprint == both.fingerprint
    with pytest.raises(ConfigError, match="differ in their objects"):
        dataset + fl.open(tmp_path / "coco", instances=True)


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_packed_shards_keep_everything(varied, tmp_path, format):
    dataset, given = varied
    shards = pack(dataset, tmp_path / "out", format, shard_mb=0.004).shards
    packed = fl.open(tmp_path / "out")
    assert len(shards) > 2 and packed.schema == dataset.schema
    assert sorted(assert_as_given(packed, given)) == list(range(30))
    for source in (shards[1], shards[:0:-1]):
        some = fl.open(source)
        ids = assert_as_given(some, given)
        pixels = next(iter(fl.Loader(fl.open(source, boxes=False), [], 30, layout="HWC")))["image"]
        assert np.array_equal(pixels, [noise(8, 8, seed=i) for i in ids])
    boxes = fl.open(tmp_path / "out", boxes=True)[0]["objects"]
    assert "keypoints" not in boxes and "segmentation" not in boxes


def test_packing_skips_a_faulty_image_and_notices_a_damaged_file(tmp_path):
    content = coco()
    content["annotations"][1]["bbox"] = [1]
    pack(fl.open(write_coco(tmp_path / "coco", content)), tmp_path / "out", skip_bad=True)
    packed = fl.open(tmp_path / "out")
    assert (sorted(objects_in(packed)), packed.category_ids.tolist()) == ([[], SCENES["c"]], [3, 7])
    arrays = dict(np.load(tmp_path / "out/objects.npz"))
    np.savez(tmp_path / "out/objects.npz", **arrays | {"starts": arrays["starts"] + 5})
    with pytest.raises(DataError, match=r"objects\.npz is damaged"):
        fl.open(tmp_path / "out")


def test_shards_in_a_bucket_keep_their_objects_when_streamed(varied):
    dataset, given = varied
    pack(dataset, "memory://objects-bucket/set", shard_mb=0.004)
    try:
        loader = fl.Loader(
            fl.open("memory://objects-bucket/set"), [], 30, shuffle="shards", layout="HWC"
        )
        [batch] = loader
        for pixels, objects in zip(batch["image"], batch["objects"], strict=True):
            assert np.array_equal(pixels, noise(8, 8, seed=objects["image_id"]))
            assert objects["labels"].tolist() == given[objects["image_id"]]["labels"]
    finally:
        fsspec.filesystem("memory").rm("objects-bucket", recursive=True)
