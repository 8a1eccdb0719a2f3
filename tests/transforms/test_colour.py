import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance, ImageFilter

import feedline as fl
from feedline import transforms as T
from feedline.plan.operations import ADJUSTMENT, BRIGHTNESS, CONTRAST, GAUSSIAN, HUE, SATURATION
from tests.support.images import noise, photo
from tests.support.loading import pipeline_of, through

torch = pytest.importorskip("torch")
F = pytest.importorskip("torchvision.transforms.v2.functional")
pytestmark = [pytest.mark.simd, pytest.mark.usefixtures("pillow_12")]

FLOATS = T.ToDtype("float32", scale=True)
IMAGES = [
    photo(67, 45),
    noise(33, 130) // 3 + 40,
    noise(1, 1),
    noise(2, 17),
    noise(19, 3),
    np.full((20, 20, 3), 77, np.uint8),
    noise(31, 33, channels=0),
]


def jitter(name, amounts):
    adjust = getattr(F, f"adjust_{name}")
    return [(T.ColorJitter(**{name: (x, x)}), lambda im, x=x: adjust(im, x)) for x in amounts]


EXACT = [
    *jitter("brightness", [0, 0.37, 1.6]),
    *jitter("contrast", [0, 0.37, 1.9]),
    *jitter("saturation", [0, 0.6, 1.4]),
    (T.Grayscale(), F.rgb_to_grayscale),
    (T.Grayscale(3), lambda im: F.rgb_to_grayscale(im, 3)),
    (T.RandomGrayscale(1), lambda im: F.rgb_to_grayscale(im, 3)),
    (T.RandomInvert(1), F.invert),
    (T.RandomSolarize(0.4, 1), lambda im: F.solarize(im, 0.4)),
    *[(T.RandomPosterize(b, 1), lambda im, b=b: F.posterize(im, b)) for b in (1, 5, 8)],
    (T.RandomAutocontrast(1), F.autocontrast),
    (T.RandomEqualize(1), F.equalize),
    *[(T.RandomAdjustSharpness(x, 1), lambda im, x=x: F.adjust_sharpness(im, x)) for x in (0, 1.7)],
]
HUES = jitter("hue", [-0.5, -0.07, 0.21])


def as_tensor(image):
    return torch.from_numpy(np.array(Image.fromarray(image).convert("RGB"))).permute(2, 0, 1) / 255


@pytest.mark.parametrize(("step", "oracle"), EXACT, ids=lambda x: repr(x)[:40].split(" at ")[0])
def test_bytes_equal_torchvision_on_pillow(step, oracle):
    for image in IMAGES:
        want = np.atleast_3d(oracle(Image.fromarray(image).convert("RGB")))
        assert_array_equal(through(image, [step]), want)


def test_floats_equal_torchvision_on_tensors():
    for (step, oracle), image in itertools.product(EXACT + HUES, IMAGES[::2]):
        scaled = torch.from_numpy(through(image, [FLOATS])).permute(2, 0, 1)
        want = oracle(scaled).permute(1, 2, 0)
        assert_allclose(through(image, [FLOATS, step]), want, atol=2e-5, err_msg=repr(step))


@pytest.mark.parametrize(("step", "oracle"), HUES, ids=["-0.5", "-0.07", "0.21"])
def test_hue_is_within_one_on_a_million_colours(step, oracle):
    image = noise(1000, 1001, seed=int(100 * abs(step.hue[0])))
    difference = abs(through(image, [step]) - np.asarray(oracle(Image.fromarray(image)), int))
    assert difference.max() <= 1
    assert difference.mean() < 1e-4


@pytest.mark.parametrize("threshold", [0, 128, 127.5, 204.000003, 255, 256])
def test_solarize_starts_at_pillows_level(threshold):
    image = noise(40, 40)
    want = F.solarize(Image.fromarray(image), threshold)
    assert_array_equal(through(image, [T.RandomSolarize(threshold, 1)]), want)


def test_one_channel_is_grey_and_a_fourth_is_kept():
    grey, rgba = noise(20, 37, channels=0), noise(20, 37, channels=4)
    for step, oracle in EXACT[:9] + EXACT[-9:] + HUES:
        want = oracle(Image.fromarray(grey))
        assert_array_equal(through(grey, [T.Decode(channels=1), step])[:, :, 0], want)
        want = np.dstack([through(rgba[:, :, :3].copy(), [step]), rgba[:, :, 3]])
        assert_array_equal(through(rgba, [T.Decode(channels=4), step]), want)


def test_steps_read_flipped_and_cropped_views():
    image = photo(50, 70)
    steps = [T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.CenterCrop((30, 40))]
    want = ImageEnhance.Contrast(Image.fromarray(image[::-1, ::-1][10:40, 15:55])).enhance(1.5)
    assert_array_equal(through(image, [*steps, T.ColorJitter(contrast=(1.5, 1.5))]), want)


@pytest.mark.parametrize(("size", "sigma"), [(1, 1), (3, 0.1), ((5, 9), 1.3), (23, 2), (23, 9)])
def test_gaussian_blur_is_within_one(size, sigma):
    image, step = noise(29, 47), T.GaussianBlur(size, sigma)
    want = np.asarray(F.gaussian_blur(Image.fromarray(image), size, sigma), int)
    difference = abs(through(image, [step]) - want)
    assert difference.max() <= 1
    assert difference.mean() < 0.002
    want = F.gaussian_blur(as_tensor(image), size, sigma).permute(1, 2, 0)
    assert_allclose(through(image, [FLOATS, step]), want, atol=1e-5)


def test_a_kernel_may_be_wider_than_the_image():
    image = noise(3, 2)
    padded = Image.fromarray(np.pad(image, [(20, 20), (20, 20), (0, 0)], "reflect"))
    want = np.asarray(F.gaussian_blur(padded, 23, 3.0))[20:-20, 20:-20]
    assert_allclose(through(image, [T.GaussianBlur(23, 3.0)]), want, atol=1)


@pytest.mark.parametrize("radius", [0, 0.1, 0.77, 1.41, 1.42, 2, 6.3, 50])
def test_pillow_blur_is_exact(radius):
    for image in IMAGES:
        want = Image.fromarray(image).convert("RGB").filter(ImageFilter.GaussianBlur(radius))
        assert_array_equal(through(image, [T.PillowBlur(radius)]), want)
    # Pillow rounds after each of six passes.
    assert_allclose(through(image, [FLOATS, T.PillowBlur(radius)]) * 255, want, atol=3)


def test_jitter_draws_every_order_and_uniform_amounts():
    stats = pytest.importorskip("scipy.stats")
    pipeline = pipeline_of([T.ColorJitter(1.5, 0.4, (0.2, 0.3), 0.1)])
    plans = [pipeline.draw(0, 8, 8, key)[1].view(ADJUSTMENT)[1:] for key in range(2400)]
    orders = Counter(tuple(plan["kind"]) for plan in plans)
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 1e-3
    drawn = np.concatenate(plans)
    ranges = {BRIGHTNESS: (0, 2.5), CONTRAST: (0.6, 1.4), SATURATION: (0.2, 0.3)}
    for kind, (low, high) in ranges.items():
        amounts = drawn["amount"][drawn["kind"] == kind]
        assert stats.kstest(amounts, "uniform", (low, high - low)).pvalue > 1e-3
    assert stats.kstest(drawn["amount"][drawn["kind"] == HUE], "uniform", (-0.1, 0.2)).pvalue > 1e-3


def test_chances_and_sigmas_are_torchvisions():
    pipeline = pipeline_of([T.RandomGrayscale(), T.GaussianBlur(5)])
    plans = [pipeline.draw(0, 8, 8, key)[1].view(GAUSSIAN) for key in range(3000)]
    assert np.mean([len(plan) == 3 for plan in plans]) == pytest.approx(0.1, abs=0.02)
    sigmas = [plan[-1]["sigma"] for plan in plans]
    assert_allclose(np.quantile(sigmas, [0, 0.5, 1]), [0.1, 1.05, 2], atol=0.05)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.ColorJitter(-0.1),
        lambda: T.ColorJitter(hue=0.6),
        lambda: T.ColorJitter(contrast=(2, 1)),
        lambda: T.Grayscale(2),
        lambda: T.RandomInvert(1.5),
        lambda: T.RandomPosterize(9),
        lambda: T.RandomSolarize("half"),
        lambda: T.RandomAdjustSharpness(-1),
        lambda: T.GaussianBlur(4),
        lambda: T.GaussianBlur(3, 0),
        lambda: T.PillowBlur((2, 1)),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()
