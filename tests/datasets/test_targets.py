"""Every layout that can hold masks can hold targets."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline.datasets.packing import pack
from tests.support.images import encoded, noise
from tests.support.shards import tar_bytes

COUNT = 3
SMALL = [noise(6, 8, seed=i) for i in range(COUNT)]
LARGE = [noise(12, 16, seed=COUNT + i) for i in range(COUNT)]
SMALL_FILES, LARGE_FILES = ([encoded(x, "PNG") for x in images] for images in (SMALL, LARGE))


def write(root, small="LR/{}.png", large="HR/{}.png"):
    """Returns the names of the images and of the targets."""
    names = [[pattern.format(i) for i in range(COUNT)] for pattern in (small, large)]
    for name, data in zip(names[0] + names[1], SMALL_FILES + LARGE_FILES, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return names


def assert_pairs(dataset, **options):
    """The pairs may come in any order."""
    (batch,) = fl.Loader(dataset, None, COUNT, layout="HWC", **options)
    order = [[*map(np.ndarray.tobytes, SMALL)].index(x.tobytes()) for x in batch["image"]]
    assert sorted(order) == list(range(COUNT)) and "mask" not in batch
    assert_array_equal(batch["target"], np.stack(LARGE)[order])


# The names of the images and the targets, and then image= and target=.
FOLDERS = {
    "DIV2K": ("LR_bicubic/X4/000{}x4.png", "HR/000{}.png", "LR_bicubic/X4", "HR"),
    "DIV2K mild": ("LR/000{}x4m.png", "HR/000{}.png", "LR", "HR"),
    "Set5": ("LRbicx2/baby{}_x2.png", "GT/baby{}.png", "LRbicx2", "GT"),
    "both with endings": ("a/{}_LR.png", "b/{}_HR.PNG", "a", "b"),
    "side by side": ("img_{}_SRF_2_LR.png", "img_{}_SRF_2_HR.png", "_LR.png", "_HR.png"),
    "DIV2K in one folder": ("000{}x4.png", "000{}.png", "x4.png", ".png"),
    "only the target named": ("{}.jpg", "{}_canny.png", None, "_canny.png"),
    "GoPro": ("take{}/blur/1.png", "take{}/sharp/1.png", "*/blur/*", "*/sharp/*"),
    "SIDD": ("{0}/{0}_NOISY_10.PNG", "{0}/{0}_GT_10.PNG", "*_NOISY_*", "*_GT_*"),
    "Rain100": ("rainy/rain-{}.jpg", "norain-{}.png", "rainy/rain-*", "norain-*"),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_folders_are_paired_as_they_are_published(name, tmp_path):
    small, large, image, target = FOLDERS[name]
    write(tmp_path, small, large)
    assert_pairs(fl.open(tmp_path, image=image, target=target))


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_a_split_is_found_above_or_below_the_folders(layout, tmp_path):
    for split in ("train", "val"):
        write(tmp_path, *(layout.format(split=split, kind=k) + "/{}.png" for k in ("LR", "HR")))
    dataset = fl.open(tmp_path, image="LR", target="HR", split="val")
    assert len(dataset) == COUNT and "val" in dataset.key(0) and "Targets:" in str(dataset)


def test_one_folder_can_be_both(tmp_path):
    write(tmp_path)
    sample = fl.open(tmp_path, image="HR", target="HR")[1]
    assert sample["image"] == sample["target"] == LARGE_FILES[1]


@pytest.mark.parametrize("names", [("LR", "HR"), ("LR/*", "HR/*")])
@pytest.mark.parametrize(
    ("gone", "words"), [("HR", "LR/1.png has no target"), ("LR", "HR/1.png has no image")]
)
def test_a_file_without_its_partner_is_named(gone, words, names, tmp_path):
    write(tmp_path)
    (tmp_path / gone / "1.png").unlink()
    with pytest.raises(fl.DataError, match=words):
        fl.open(tmp_path, image=names[0], target=names[1])


@pytest.mark.parametrize(
    ("image", "target", "words"),
    [
        ("LR", "HR/*", "must all be folders"),
        ("LR/*", "HR", "must all be folders"),
        ("*R/*", "HR/*", "same number of stars"),
        ("LR/*", "GT/*", "fits target='GT/"),
        (None, "HR", "name the images' folder too"),
    ],
)
def test_names_that_cannot_be_paired_are_refused(image, target, words, tmp_path):
    write(tmp_path)
    with pytest.raises(fl.FeedlineError, match=words):
        fl.open(tmp_path, image=image, target=target)


def test_lists_and_tables(tmp_path):
    small, large = write(tmp_path)
    rows = list(zip(small, large, strict=True))
    assert_pairs(fl.open(small, root=tmp_path, target=large))
    assert_pairs(fl.open(rows, root=tmp_path, target=True))
    assert_pairs(fl.open({"source": small, "target": large}, root=tmp_path, target=True))
    assert_pairs(fl.open(np.stack(SMALL), target=np.stack(LARGE)))
    (tmp_path / "pairs.txt").write_text("".join(f"{b} {a}\n" for a, b in rows))
    assert_pairs(fl.open(tmp_path / "pairs.txt", target=0))
    assert fl.open(tmp_path / "pairs.txt", image=0, target=1)[0]["target"] == SMALL_FILES[0]
    (tmp_path / "pairs.csv").write_text("hr,lr,note\n" + "".join(f"{b},{a},x\n" for a, b in rows))
    assert_pairs(fl.open(tmp_path / "pairs.csv", target="hr"))


def test_a_folders_metadata_can_name_the_targets(tmp_path):
    small, large = write(tmp_path)
    rows = [{"file_name": a, "canny": b, "text": a} for a, b in zip(small, large, strict=True)]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = fl.open(tmp_path, target="canny", fields=["text"])
    assert_pairs(dataset)
    assert dataset[2]["text"] == small[2]


@pytest.mark.parametrize("target", [True, 1])
def test_your_own_source(target):
    class Pairs:
        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return SMALL[index], LARGE_FILES[index]

    assert_pairs(fl.open(Pairs(), target=target))


def test_a_tar_whose_sample_lacks_its_target_fails_only_there(tmp_path):
    members = [(f"{i}.lr.png", data) for i, data in enumerate([*SMALL_FILES, SMALL_FILES[0]])]
    members += [(f"{i}.hr.png", data) for i, data in enumerate(LARGE_FILES)]
    (tmp_path / "pairs.tar").write_bytes(tar_bytes(dict(sorted(members))))
    dataset = fl.open(tmp_path / "pairs.tar", target="hr.png")
    assert_pairs(dataset[:COUNT])
    with pytest.raises(fl.SampleError, match=r"3\.lr\.png.*no member \.hr\.png"):
        dataset[COUNT]


@pytest.mark.parametrize("held", ["bytes", "paths"])
def test_parquet_and_hugging_face(held, tmp_path):
    datasets = pytest.importorskip("datasets")
    paths = [[str(tmp_path / name) for name in names] for names in write(tmp_path)]
    small, large = (SMALL_FILES, LARGE_FILES) if held == "bytes" else paths
    features = datasets.Features(conditioning_image=datasets.Image(), photo=datasets.Image())
    table = datasets.Dataset.from_dict({"conditioning_image": large, "photo": small}, features)
    assert_pairs(fl.open(table, target="conditioning_image"))
    table.to_parquet(tmp_path / "pairs.parquet")
    assert_pairs(fl.open(tmp_path / "pairs.parquet", target="conditioning_image"))


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_packed_shards_keep_targets_of_mixed_formats(format, tmp_path):
    targets = [encoded(LARGE[0], "BMP"), *LARGE_FILES[1:]]
    pack(fl.open(SMALL_FILES, target=targets), tmp_path / "out", format, shard_mb=1e-6)
    dataset = fl.open(tmp_path / "out", target=True)
    assert_pairs(dataset)
    assert_pairs(dataset, shuffle="shards")


def test_views_keep_targets_and_only_like_datasets_are_joined(tmp_path):
    write(tmp_path)
    dataset = fl.open(tmp_path, image="LR", target="HR")
    assert_pairs(pickle.loads(pickle.dumps(dataset[[2]] + dataset[:2])))
    assert dataset.fingerprint != fl.open(tmp_path / "LR").fingerprint
    with pytest.raises(fl.ConfigError, match="differ in their layers"):
        dataset + fl.open(tmp_path / "LR")


def test_a_column_called_target_is_still_a_field_where_there_is_no_second_image():
    table = {"image": SMALL, "target": [4, 5, 6], "large": LARGE}
    dataset = fl.open(table, image="image", label=False, mask=False, fields=["target"])
    assert next(iter(fl.Loader(dataset, None, COUNT)))["target"].tolist() == [4, 5, 6]
    with pytest.raises(fl.ConfigError, match="its own 'target'"):
        fl.open(table, target="large", fields=["target"])
