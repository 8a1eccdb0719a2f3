import numpy as np
import pytest
from PIL import Image, ImageDraw

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.preview import preview
from feedline.diagnostics.viewing import mask_colour
from tests.support.images import encoded, photo
from tests.support.shards import record, write

COLOUR = (200, 90, 30)
FLAT = np.full((300, 300, 3), COLOUR, np.uint8)
SOURCE, FIRST_RESULT = np.s_[10:186, 10:186], np.s_[10:186, 196:372]
RED, YELLOW = (255, 59, 48), (255, 255, 0)


def extent(pixels, colour):
    """The left, top, right and bottom of a colour, as shares of the picture."""
    y, x = np.nonzero((pixels == colour).all(axis=2))
    return np.array([x.min(), y.min(), x.max(), y.max()]) / 175


@pytest.mark.parametrize(
    "steps",
    [
        [],
        fl.recipes.imagenet(True),
        fl.recipes.caffe("VGG16"),
        fl.recipes.inception(False),
        fl.recipes.diffusion(True, 128),
        [T.SmartResize(), T.FlattenPatches(mean=[0.5], std=[0.2])],
        [lambda image: image / np.float32(255), T.Normalize([0.5], [0.2])],
        [T.Resize(64), T.MixUp(), T.Normalize([0.5], [0.2])],
        [T.Views([T.Resize(64)], [T.Resize(32), T.Rescale(2, -9)])],
        [T.Views([T.Resize(64), T.Normalize([0.5], [0.2])], [T.Resize(32)])],
    ],
)
def test_normalising_is_undone(steps):
    sheet, errors = preview(fl.open([FLAT] * 2, label=[0, 1]), steps, draws=2)
    for column in range(3):
        assert sheet.getpixel((98 + 186 * column, 98)) == COLOUR and not errors


def test_the_window_marks_what_the_result_shows():
    ramp = np.linspace(0, 255, 400)
    places = np.dstack(np.broadcast_arrays(ramp[None], ramp[:, None], 128)).astype(np.uint8)
    steps = [T.RandomResizedCrop(64, scale=(0.1, 0.3)), T.RandomHorizontalFlip(1)]
    sheet = np.asarray(preview(fl.open([places]), steps, draws=1)[0])
    shown = sheet[FIRST_RESULT][2:-2, 2:-2, :2] / 255
    corners = [*shown[0, -1], *shown[-1, 0]]
    assert extent(sheet[SOURCE], RED) == pytest.approx(corners, abs=0.02)


def test_each_result_names_its_bucket(monkeypatch):
    written = []
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda _, at, text, *rest: written.append(text)
    )
    images = fl.open([photo(100, 270), photo(64, 64), photo(10, 200)])
    _, errors = preview(images, fl.recipes.diffusion(False, 128), [0, 1, 2], draws=1)
    assert {"bucket 128x128, 0% cut", "bucket 192x64, 10% cut"} <= set(written)
    assert [error.index for error in errors] == [2]


def test_boxes_are_drawn(tmp_path):
    exif, sides = Image.Exif(), {"xmin": 0.1, "ymin": 0.2, "xmax": 0.4, "ymax": 0.9}
    exif[274] = 6
    features = {f"image/object/bbox/{name}": [side] for name, side in sides.items()}
    features["image/encoded"] = encoded(FLAT, exif=exif)
    data = fl.open(write(tmp_path / "a.tfrecord", record(features)))
    for upright, box in ((False, [*sides.values()]), (True, [0.1, 0.1, 0.8, 0.4])):
        sheet = np.asarray(preview(data, [T.Decode(upright=upright)])[0])
        assert extent(sheet[SOURCE], YELLOW) == pytest.approx(box, abs=0.01)


def test_masks_are_coloured_and_follow_the_image():
    mask = np.repeat([[1] * 150 + [7] * 150], 300, axis=0).astype(np.uint8)
    sheet = np.asarray(preview(fl.open([FLAT], mask=[mask]), [T.RandomHorizontalFlip(1)])[0])
    for value, source_x, result_x in ((1, 40, 140), (7, 140, 40)):
        blend = pytest.approx(0.55 * np.array(COLOUR) + 0.45 * np.array(mask_colour(value)), abs=1)
        assert sheet[SOURCE][88, source_x] == blend and sheet[FIRST_RESULT][88, result_x] == blend


def test_a_loaders_preview_shows_in_a_notebook_and_changes_nothing():
    data = fl.open([encoded(photo(60, 80, i)) for i in range(5)] + [b"junk"])
    loader = fl.Loader(data, [T.RandomResizedCrop(16)], 2, dtype="float16", on_error="skip")
    state, sheet = loader.state_dict(), loader.preview()
    assert isinstance(sheet, Image.Image) and sheet._repr_png_().startswith(b"\x89PNG")
    assert sheet == loader.preview() != loader.preview([0, 1])
    assert loader.state_dict() == state and not loader.errors and not loader.stats.batches
    assert [error.index for error in preview(data, [], [2, 5])[1]] == [5]
    with pytest.raises(fl.ConfigError, match="1 to 64 samples"):
        loader.preview([])


@pytest.mark.parametrize("target_too", [True, False])
def test_each_target_is_shown_under_its_image_in_its_own_colours(target_too):
    pairs = fl.open([FLAT[:100, :100]], target=[FLAT[..., ::-1]])
    steps = [T.RandomCrop(50), T.Normalize([0.4], [0.2], target=target_too)]
    sheet, _ = preview(pairs, steps, draws=1)
    assert sheet.getpixel((284, 98)) == COLOUR and sheet.getpixel((284, 290)) == COLOUR[::-1]
    assert sheet.getpixel((12, 204)) == COLOUR[::-1]


def test_a_target_of_values_is_shown_in_grey_and_its_gaps_in_magenta(tmp_path):
    write(tmp_path / "rgb/a.png", encoded(FLAT, "PNG"))
    depth = np.linspace(2, 4, 300, dtype=np.float32) * np.ones((300, 1), np.float32)
    write(tmp_path / "depth/a.tiff", encoded(depth, "TIFF"))
    sheet, _ = preview(fl.open(tmp_path, image="rgb", target="depth"), T.Pad(100), draws=1)
    assert sheet.getpixel((284, 290)) == pytest.approx([128] * 3, abs=3)
    assert sheet.getpixel((205, 290)) == (255, 0, 255)


def test_captions_are_written_as_the_batch_has_them(monkeypatch):
    written = []
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda _, at, text, *rest: written.append(text)
    )
    table = {"image": [FLAT] * 2, "text": ["a red\nwall", "word " * 10_000]}
    preview(fl.open(table, fields={"text": str.upper}), [], draws=1)
    assert "text: A RED WALL" in written
    assert sum("WORD WORD" in line for line in written) == 4
