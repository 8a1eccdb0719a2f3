import numpy as np
import pytest

import feedline as fl
from feedline.datasets import cityscapes
from feedline.datasets.core.columns import Texts
from feedline.datasets.files.pairs import masks_beside
from feedline.datasets.files.source import Paths
from feedline.errors import BadSample
from tests.support.images import encoded, photo
from tests.support.listings import make_files, read_names
from tests.support.masks import batch_of, regions
from tests.support.shared import DATA, needs_data


def pairs_of(dataset):
    return list(zip(read_names(dataset), read_names(dataset, "mask"), strict=True))


def mapped(dataset, index, mask):
    [(table, rows)] = dataset.samples(np.array([index])).mask_tables
    assert rows.tolist() == [0]
    return table.apply(np.array(mask)).tolist()


@pytest.mark.parametrize(
    "pairs",
    [
        [("img/a.b.jpg", "gt/a.b.png"), ("img/a.jpg", "gt/a.png")],
        [("img/1.jpg", "gt/1_mask.gif"), ("img/10.jpg", "gt/10_mask.gif")],
        [("img/1_sat.jpg", "gt/1_gt_ids.png"), ("img/2_sat.jpg", "gt/2_gt_ids.png")],
        [("img/x/0.jpg", "gt/x/0.png"), ("img/y/0.jpg", "gt/y/0.png")],
        [("img/x/1.jpg", "gt/1.png"), ("img/y/0.jpg", "gt/0.png")],
    ],
)
def test_two_folders_are_matched_by_stem(tmp_path, pairs):
    make_files(tmp_path, [name for pair in pairs for name in pair])
    assert pairs_of(fl.open(tmp_path, image="img", mask="gt")) == pairs
    assert pairs_of(fl.open(tmp_path / "img", mask=tmp_path / "gt")) == pairs


@pytest.mark.parametrize("form", ["{kind}/{split}/0.png", "{split}/{kind}/0.png"])
def test_splits_above_or_below(tmp_path, form):
    make_files(tmp_path, [form.format(kind=k, split=s) for k in "im" for s in ("train", "val")])
    pair = tuple(form.format(kind=kind, split="val") for kind in "im")
    assert pairs_of(fl.open(tmp_path, image="i", mask="m", split="val")) == [pair]
    with pytest.raises(fl.DataError):
        fl.open(tmp_path, image="i", mask="m")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("img/c.jpg", r"img/c\.jpg has no mask"),
        ("gt/c.png", r"gt/c\.png has no image"),
        ("img/a.png", r"a\.jpg and .*a\.png have the same stem"),
    ],
)
def test_unpaired_files_are_named(tmp_path, extra, message):
    make_files(tmp_path, ["img/a.jpg", "gt/a.png", extra])
    with pytest.raises(fl.DataError, match=message):
        fl.open(tmp_path, image="img", mask="gt")


def test_cityscapes(tmp_path):
    stems = ["train/ulm/ulm_000000_000019", "val/bonn/bonn_000001_000019"]
    kinds = ["color", "instanceIds", "labelIds"]
    make_files(tmp_path, [f"leftImg8bit/{stem}_leftImg8bit.png" for stem in stems])
    make_files(tmp_path, [f"gtFine/{s}_gtFine_{kind}.png" for s in stems for kind in kinds])
    with pytest.raises(fl.DataError, match="splits 'train', 'val'"):
        fl.open(tmp_path)
    val = fl.open(tmp_path, split="val")
    assert read_names(val, "mask") == [f"gtFine/{stems[1]}_gtFine_labelIds.png"]
    assert (val.num_classes, val.classes[13]) == (19, "car")
    assert mapped(val, 0, [0, 7, 8, 9, 17, 26, 29, 33]) == [255, 0, 1, 255, 5, 13, 255, 18]
    twenty = val.map_masks({n: n for n in range(19)} | {255: 19})
    assert mapped(twenty, 0, [0, 26]) == [19, 13]
    with pytest.raises(BadSample, match=r"values \[34\]"):
        mapped(val, 0, [7, 34])
    with pytest.raises(fl.ConfigError, match="class ids already"):
        val.map_masks({(0, 0, 0): 0})


def test_each_row_of_a_join_keeps_its_own_table(tmp_path):
    make_files(tmp_path, ["i/0.jpg", "m/0.png"])
    plain = fl.open(tmp_path, image="i", mask="m")
    coloured = plain.map_masks({(0, 0, 255): 1, (255, 0, 0): 2}, default=255)
    both = plain + plain.map_masks(cityscapes.TRAIN_IDS) + coloured
    tables = both.samples(np.array([2, 0, 1, 2])).mask_tables
    assert [(table.by_colour, rows.tolist()) for table, rows in tables] == [
        (False, [2]),
        (True, [0, 3]),
    ]
    assert mapped(both, 2, [[(255, 0, 0), (0, 0, 255), (1, 2, 3)]]) == [[2, 1, 255]]


def test_voc(tmp_path):
    stems = ["2007_000001", "2007_000002", "2007_000003"]
    make_files(tmp_path, [f"JPEGImages/{stem}.jpg" for stem in stems])
    make_files(tmp_path, [f"SegmentationClass/{stem}.png" for stem in stems[1:]])
    assert len(fl.open(tmp_path)) == 2
    lists = tmp_path / "ImageSets/Segmentation"
    lists.mkdir(parents=True)
    (lists / "val.txt").write_text(f"{stems[2]}\r\n{stems[1]}\r\n\r\n")
    (lists / "train.txt").write_text(f"{stems[1]}\n{stems[0]}\n")
    val = fl.open(tmp_path, split="val")
    assert pairs_of(val) == [
        (f"JPEGImages/{stem}.jpg", f"SegmentationClass/{stem}.png") for stem in stems[:0:-1]
    ]
    assert (len(val.classes), val.classes[15]) == (21, "person")
    with pytest.raises(fl.DataError, match="'train', 'val'"):
        fl.open(tmp_path)
    with pytest.raises(fl.DataError, match=r"train\.txt, line 2: .*'2007_000001'"):
        fl.open(tmp_path, split="train")


@needs_data
def test_real_voc():
    masks = sorted((DATA / "voc/SegmentationClass").iterdir())
    assert [sample["mask"] for sample in fl.open(DATA / "voc")] == [m.read_bytes() for m in masks]


def beside(names):
    names = sorted(names)
    rows = masks_beside(Paths("/data", Texts.of(names)))
    return rows and [(names[image], names[mask]) for image, mask in zip(*rows, strict=True)]


@pytest.mark.parametrize("ending", ["_mask.png", "-mask.png", ".mask.tif", "_Segmentation.PNG"])
@pytest.mark.parametrize("count", [1, 3000])
def test_masks_beside_their_images(ending, count):
    pairs = sorted((f"a/{i}_jpg.rf.9f.jpg", f"a/{i}_jpg.rf.9f{ending}") for i in range(count))
    assert beside(name for pair in pairs for name in pair) == pairs


def test_photos_of_masks_are_no_masks():
    assert beside(["with_mask.png", "without_mask.png", "face.jpg"]) is None
    assert beside(["0_mask.png", *(f"{i}.jpg" for i in range(30))]) is None
    assert beside([]) is None


def test_an_image_without_the_mask_beside_it_is_named():
    with pytest.raises(fl.DataError, match=r"/data/b\.jpg has no mask.*mask=False"):
        beside(["a.jpg", "a_mask.png", "b.jpg"])


def test_a_roboflow_export_loads_as_pairs(tmp_path):
    ids = regions(20, 30)
    for split in ("train", "valid"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "_classes.csv").write_text(
            "Pixel Value, Class\n0, background\n1, cat\n"
        )
        (tmp_path / split / "a_jpg.rf.9f.jpg").write_bytes(encoded(photo(20, 30)))
        (tmp_path / split / "a_jpg.rf.9f_mask.png").write_bytes(encoded(ids, "PNG"))
    assert np.array_equal(batch_of(fl.open(tmp_path, split="valid"))["mask"], [ids])


def test_excluded_files_need_no_partner(tmp_path):
    make_files(tmp_path, ["img/a.jpg", "img/b.heic", "gt/a.png"])
    data = fl.open(tmp_path, image="img", mask="gt", exclude=[".heic"])
    assert pairs_of(data) == [("img/a.jpg", "gt/a.png")]


def test_a_view_names_the_local_files_of_all_its_layers(tmp_path):
    make_files(tmp_path, ["img/a.jpg", "img/b.jpg", "gt/a.png", "gt/b.png"])
    second = fl.open(tmp_path, image="img", mask="gt")[1:]
    files = second.source.local_files(np.arange(1))
    assert list(files) == [f"{tmp_path}/img/b.jpg", f"{tmp_path}/gt/b.png"]
