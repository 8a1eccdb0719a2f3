"""The resize and the HSV that follow OpenCV, against OpenCV itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics import oracle
from feedline.plan.operations import HSV_CHANGE
from feedline.transforms.photometric import _short_gain
from tests.support.drawn import images_of
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened, pipeline_of, through

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.simd

LINEAR = "opencv-linear"
SIZES = [1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97, 128, 224, 333]


def resized(image, height, width):
    return np.atleast_3d(cv2.resize(np.ascontiguousarray(image), (width, height)))


def test_resize_equals_opencv():
    for seed, (h, w, new_h, new_w) in enumerate(np.random.default_rng(0).choice(SIZES, (120, 4))):
        source = noise(h, w, seed=seed)
        got = through(source, [T.Resize((new_h, new_w), LINEAR)])
        assert_array_equal(got, resized(source, new_h, new_w))


@pytest.mark.parametrize(
    ("old", "new"), [((128, 90), (64, 45)), ((9, 5000), (3, 4)), ((5000, 9), (4999, 9))]
)
def test_halving_and_long_sides(old, new):
    source = noise(*old)
    assert_array_equal(through(source, [T.Resize(new, LINEAR)]), resized(source, *new))


@pytest.mark.parametrize("flips", range(16))
def test_crops_and_flips_fold_into_the_resize(flips):
    before_x, before_y, after_x, after_y = (flips >> bit & 1 for bit in range(4))
    data = encoded(photo(150, 170))
    steps = [
        *(T.Pad((-3, -9, -12, -1)), T.RandomHorizontalFlip(before_x)),
        *(T.RandomVerticalFlip(before_y), T.Resize((201, 99), LINEAR), T.Pad((-20, 0, -7, -31))),
        *(T.RandomHorizontalFlip(after_x), T.RandomVerticalFlip(after_y)),
    ]
    decoded = np.asarray(opened(data))
    want = decoded[9:-1, 3:-12][:: 1 - 2 * before_y, :: 1 - 2 * before_x]
    want = resized(want, 201, 99)[:-31, 20:-7][:: 1 - 2 * after_y, :: 1 - 2 * after_x]
    assert_array_equal(through(data, steps), want)
    _, operations = pipeline_of(steps).draw(0, 150, 170, 0)
    assert len(operations) == 1
    assert_array_equal(oracle.replay(decoded, operations), want)


@pytest.mark.parametrize(("stored", "channels"), [(0, 1), (0, 3), (4, 4)])
def test_grey_and_alpha_are_resized_like_colours(stored, channels):
    source = noise(70, 90, stored)
    got = through(encoded(source, "PNG"), [T.Decode(channels=channels), T.Resize((99, 41), LINEAR)])
    assert_array_equal(got, np.broadcast_to(resized(source, 99, 41), (99, 41, channels)))


def test_floats_are_resized_without_rounding():
    source = noise(45, 70)
    steps = [T.ToDtype("float32"), T.RandomHorizontalFlip(1), T.Resize((60, 37), LINEAR)]
    want = resized(source[:, ::-1].astype(np.float32), 60, 37)
    assert_allclose(through(source, steps), want, atol=2e-3)  # places are rounded to float32


def test_only_opencvs_filter_goes_without_antialiasing():
    T.Resize(8, LINEAR, antialias=False)
    with pytest.raises(fl.ConfigError, match=LINEAR):
        T.Resize(8, antialias=False)
    with pytest.raises(fl.ConfigError, match="interpolation"):
        T.RandomRotation(8, LINEAR)


def changed_by_opencv(image, step, key):
    change = pipeline_of([step]).draw(0, *image.shape[:2], key)[1][-1].view(HSV_CHANGE)
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    changed = (
        (hue + change["hue_shift"]) % 180,
        saturation * change["saturation_gain"],
        value * change["value_gain"],
    )
    return cv2.cvtColor(np.dstack(changed).clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)


@pytest.mark.parametrize("step", [T.RandomHSV(), T.RandomHSV(1, 1, 1)], ids=repr)
def test_hsv_equals_opencv(step):
    # OpenCV rounds what is left of a row after its vectors, so the width leaves nothing.
    images = [noise(300, 256, seed=seed) // (1 + seed) for seed in range(6)]
    images.append(np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3))
    for key, (image, got) in enumerate(zip(images, images_of(images, [step]), strict=True)):
        assert_array_equal(got, changed_by_opencv(image, step, key))


@pytest.mark.parametrize("grey", [False, True])
def test_hsv_of_a_jpeg(grey):
    data = encoded(photo(37, 128)[..., 0] if grey else photo(37, 128))
    want = changed_by_opencv(np.array(opened(data).convert("RGB")), T.RandomHSV(), 0)
    assert_array_equal(images_of([data], [T.RandomHSV()])[0], want)


def test_a_short_gain_gives_every_level_the_same_result():
    levels = np.arange(256)
    for gain in np.random.default_rng(0).uniform(0, 2, 300):
        short = levels.astype(np.float32) * np.float32(_short_gain.py_func(gain))
        assert_array_equal(short.clip(0, 255).astype(int), (levels * gain).clip(0, 255).astype(int))


def test_hsv_draws_cover_their_ranges():
    pipeline = pipeline_of([T.RandomHSV()])
    changes = np.array([pipeline.draw(0, 8, 8, key)[1][-1] for key in range(500)]).view(HSV_CHANGE)
    assert set(changes["hue_shift"]) == {177, 178, 179, 0, 1, 2}
    for name, spread in (("saturation_gain", 0.7), ("value_gain", 0.4)):
        assert_allclose(
            np.quantile(changes[name], (0, 0.5, 1)) - 1, (-spread, 0, spread), atol=0.06
        )


def test_hsv_leaves_alpha_and_a_single_channel_and_keeps_floats():
    source, step = noise(9, 20, 4), T.RandomHSV()
    (on_bytes,) = images_of([source[..., :3]], [T.Pad(0), step])
    (with_alpha,) = images_of([source], [T.Decode(channels=4), T.Pad(0), step])
    assert_array_equal(with_alpha, np.dstack([on_bytes, source[..., 3]]))
    (on_floats,) = images_of([source[..., :3]], [T.ToDtype("float32", scale=True), step])
    assert_allclose(on_floats, on_bytes / 255, atol=1e-6)
    assert_array_equal(through(source[..., 0], [T.Decode(channels=1), step]), source[..., :1])
    assert_array_equal(through(source[..., :3], [T.RandomHSV(0, 0, 0)]), source[..., :3])
