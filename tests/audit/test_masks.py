"""Masks that would mislead are refused when the loader is made."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFilter, ImageOps

import feedline as fl
from feedline import transforms as T
from feedline.datasets.packing import pack
from tests.support.images import encoded, noise, photo
from tests.support.masks import batch_of, regions, write_pairs

_y, _x = np.mgrid[:64, :80]
DISC = np.uint8((_y - 30) ** 2 + (_x - 43) ** 2 < 20**2)
WHITE_DISC = DISC * np.uint8(255)
THRESHOLD = r"map_masks\(threshold=128\)"


def smoothed(ids, radius=1):
    return np.asarray(Image.fromarray(ids).filter(ImageFilter.GaussianBlur(radius)))


@pytest.mark.parametrize(
    "steps",
    [
        fl.recipes.segmentation(train=True, size=32),
        [T.Pad(1)],
        [T.RandomCrop(32, pad_if_needed=True)],
        [T.Resize(20), T.CenterCrop(32)],
        [T.RandomApply([T.RandomRotation(5)], 0.001)],
        [T.TrivialAugmentWide()],
        [T.CutMix(num_classes=2), T.Pad(1)],
    ],
    ids=str,
)
def test_an_object_of_255_is_not_ignored(tmp_path, steps):
    data = write_pairs(tmp_path, [WHITE_DISC * 0, WHITE_DISC])
    with pytest.raises(fl.DataError, match=rf"masks/001\.png.*only 0 and 255.*{THRESHOLD}"):
        fl.Loader(data, steps, 2)


def test_0_and_255_in_other_forms(tmp_path):
    sparse = np.zeros((300, 64, 80), np.uint8)
    sparse[[17, 150, 222], 5, 5] = 255
    for data in [
        write_pairs(tmp_path, [np.dstack([WHITE_DISC] * 3)], "BMP")[[0, 0]],
        fl.open([photo(64, 80)] * 300, mask=list(sparse)),
    ]:
        with pytest.raises(fl.DataError, match=THRESHOLD):
            fl.Loader(data, [T.Pad(1)], 2)


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomCrop(64)],
        [T.Pad(1), T.FullSizeMasks()],
        [T.Pad(1, mask_fill=0), T.CenterCrop((64, 80))],
        [T.Pad(1, padding_mode="reflect")],
        [T.Pad(1), T.Decode(check_masks=False)],
    ],
    ids=str,
)
def test_stored_values_do_not_change_unasked(tmp_path, steps):
    masks = batch_of(write_pairs(tmp_path, [WHITE_DISC]), steps)["mask"]
    assert np.unique(masks).tolist() == [0, 255]


def test_palettes_tables_and_known_layouts_may_have_255(tmp_path):
    painted = Image.fromarray(WHITE_DISC)
    painted.putpalette(noise(1, 256).tobytes())
    mapped = write_pairs(tmp_path / "grey", [WHITE_DISC]).map_masks({0: 0, 255: 255})
    write_pairs(tmp_path / "voc", [WHITE_DISC])
    (tmp_path / "voc/images").rename(tmp_path / "voc/JPEGImages")
    (tmp_path / "voc/masks").rename(tmp_path / "voc/SegmentationClass")
    for data in [write_pairs(tmp_path / "palette", [painted]), mapped, fl.open(tmp_path / "voc")]:
        masks = batch_of(data[:1], [T.Pad(1)])["mask"]
        assert_array_equal(masks[0], np.pad(WHITE_DISC, 1, constant_values=255))


@pytest.mark.parametrize(
    ("mask", "kind", "options"),
    [
        (WHITE_DISC, "JPEG", {"quality": 30}),
        (WHITE_DISC, "JPEG", {"quality": 100}),
        (np.dstack([WHITE_DISC] * 3), "JPEG", {}),
        (smoothed(WHITE_DISC), "PNG", {}),
        (smoothed(np.uint8(_x > 40) * np.uint8(255)), "PNG", {}),
        (np.asarray(Image.open(io.BytesIO(encoded(WHITE_DISC, "JPEG")))), "PNG", {}),
        (smoothed(WHITE_DISC, 3), "TIFF", {}),
        (smoothed(255 - WHITE_DISC), "PNG", {}),
    ],
)
def test_blurred_masks_are_settled_by_the_same_call(tmp_path, mask, kind, options):
    data = write_pairs(tmp_path, [mask], kind, **options)
    with pytest.raises(fl.DataError, match=rf"masks/000.*two classes.*{THRESHOLD}"):
        fl.Loader(data, [], 1)
    with Image.open(next((tmp_path / "masks").iterdir())) as stored:
        want = np.asarray(stored.convert("L")) >= 128
    assert_array_equal(batch_of(data.map_masks(threshold=128))["mask"][0], want)


def test_a_thin_smoothed_line_is_blurred_too(tmp_path):
    line = smoothed(np.uint8(abs(_x - _y * 0.7) < 2) * np.uint8(255))
    with pytest.raises(fl.DataError, match="two classes"):
        fl.Loader(write_pairs(tmp_path, [line]), [], 1)


@pytest.mark.parametrize(
    ("mask", "kind"), [(WHITE_DISC, "WEBP"), (np.dstack([DISC * 0, WHITE_DISC, DISC * 0]), "JPEG")]
)
def test_a_threshold_takes_lossy_masks_whose_channels_differ(tmp_path, mask, kind):
    data = write_pairs(tmp_path / "pairs", [mask], kind, quality=90)
    with pytest.raises(fl.DataError, match=THRESHOLD):
        fl.Loader(data, [], 1)
    with Image.open(next((tmp_path / "pairs/masks").iterdir())) as stored:
        want = np.asarray(stored).max(axis=2) >= 128
    assert (want == DISC).mean() > 0.98
    data = data.map_masks(threshold=128)
    pack(data, tmp_path / "packed")
    for settled in (data, fl.open(tmp_path / "packed"), data.map_masks([0, 1])):
        assert_array_equal(batch_of(settled)["mask"][0], want)


@pytest.mark.parametrize("classes", [(0, 128, 255), (0, 9, 15), (0, 15, 255)])
def test_smoothed_masks_of_more_classes_are_refused(tmp_path, classes):
    ids = np.uint8(classes)[np.where(_x < 15, 1, 2 * DISC)]
    data = write_pairs(tmp_path, [smoothed(ids)])
    with pytest.raises(fl.DataError, match=r"000\.png, have smoothed edges.*default=255"):
        fl.Loader(data, [], 1)
    settled = data.map_masks(dict(zip(classes, range(3), strict=True)), default=255)
    assert np.unique(batch_of(settled)["mask"]).tolist() == [0, 1, 2, 255]


def test_the_stored_values_keep_an_earlier_state_usable(tmp_path):
    saved = {
        "version": 1,
        "data": "9d0ee74daf6b7df50a462963d7032f6c",
        "samples": 3,
        "shuffle": True,
        "repeats": 1,
        "seed": 0,
        "first_epoch": 0,
        "epoch": 0,
        "position": 1,
    }  # by version 0.1
    data = write_pairs(tmp_path, [WHITE_DISC] * 3)
    loader = fl.Loader(data, [T.Pad(1), T.Decode(check_masks=False)], 1, shuffle=True)
    loader.load_state_dict(saved)
    assert [batch["index"].item() for batch in loader] == [0, 2]


def test_ids_saved_as_jpeg_are_refused(tmp_path):
    with pytest.raises(fl.DataError, match=r"000\.jpeg, have lossy.*PNG"):
        fl.Loader(write_pairs(tmp_path, [regions(64, 80)], "JPEG"), [], 1)


def test_real_ids_are_not_taken_for_blends(tmp_path):
    points = np.zeros((64, 80), np.uint8)
    points[2::4, 2::8] = np.arange(1, 161).reshape(16, 10)
    scribbles = np.where(_y % 3, 255, _x // 4).astype(np.uint8)
    trimap = np.maximum(WHITE_DISC, np.roll(DISC, 1, 0) * 128)
    outlined = np.where(np.roll(ids := regions(64, 80, 20), 1, 0) == ids, ids, 255)
    outlined[:20, 0] = 254
    rimmed = np.where(_x + _y < 12, 85, np.maximum(WHITE_DISC, np.roll(DISC, 1, 0) * 170))
    random = noise(64, 80, 0) % 150
    specks = [random * DISC, np.where(noise(64, 80, 0, 1) < 180, 255, random)]
    masks = [points, scribbles, trimap, regions(64, 80, 150), outlined, rimmed, *specks, _x]
    for number, mask in enumerate(map(np.uint8, masks)):
        data = write_pairs(tmp_path / str(number), [mask])
        assert_array_equal(batch_of(data, [T.Pad(1)])["mask"][0, 1:-1, 1:-1], mask)


def turned_pairs(root, *cases):
    """Each case is (orientation, width, whether the mask is upright). A mask equals its photo."""
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number, (orientation, width, upright) in enumerate(cases):
        ids, exif = regions(30, width, seed=number), Image.Exif()
        exif[0x112] = orientation
        (path := root / f"images/{number}.png").write_bytes(encoded(ids, "PNG", exif=exif))
        mask = np.asarray(ImageOps.exif_transpose(Image.open(path))) if upright else ids
        (root / f"masks/{number}.png").write_bytes(encoded(mask, "PNG"))
    return fl.open(root, image="images", mask="masks")


def assert_overlap(data, steps):
    for batch in fl.Loader(data, steps, 1):
        assert_array_equal(batch["mask"][0], batch["image"][0, 0])


@pytest.mark.parametrize(("orientation", "width"), [(2, 50), (3, 50), (4, 50), (6, 30), (7, 30)])
@pytest.mark.parametrize("upright", [False, True])
def test_a_turn_that_sizes_cannot_tell_is_asked_about(tmp_path, orientation, width, upright):
    data = turned_pairs(tmp_path, (1, 50, False), (orientation, width, upright))
    for steps in ([], fl.recipes.clip(8)):
        with pytest.raises(fl.DataError, match=r"images/1\.png.*masks/1\.png.*Decode\(upright="):
            fl.Loader(data, steps, 1)
    settling = [T.Decode(upright=False), T.Decode(turn_masks=True)]
    for step in [T.Decode(upright=True)] if upright else settling:
        assert_overlap(data, [step])


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("steps", [[], [T.CachePixels(0.01)], [lambda image: image]])
def test_another_pair_shows_the_habit(tmp_path, upright, steps):
    data = turned_pairs(tmp_path, (3, 50, upright), (6, 50, upright), (8, 30, upright))
    assert_overlap(data, steps)


def test_two_habits_are_none(tmp_path):
    with pytest.raises(fl.DataError, match="orientation 3"):
        fl.Loader(turned_pairs(tmp_path, (3, 50, True), (6, 50, True), (6, 50, False)), [], 1)


def test_a_size_mismatch_names_both_files(tmp_path):
    data = write_pairs(tmp_path, [DISC])
    (tmp_path / "masks/000.png").write_bytes(encoded(DISC[1:], "PNG"))
    with pytest.raises(fl.SampleError, match=r"images/000\.png.*80x64.*masks/000\.png.*80x63"):
        batch_of(data[:1])
