import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.oracle import repeated
from feedline.transforms.arguments import FILTERS
from tests.support.images import encoded, noise, photo
from tests.support.loading import first_window, joined, opened, pipeline_of, resized, through

sides = st.integers(1, 70)
steps = st.one_of(
    st.builds(T.Resize, st.tuples(sides, sides), st.sampled_from(list(FILTERS))),
    st.builds(T.CenterCrop, st.tuples(sides, sides)),
    st.builds(T.RandomHorizontalFlip, st.just(1)),
    st.builds(T.RandomVerticalFlip, st.just(1)),
    st.builds(
        T.Pad,
        st.tuples(*[st.integers(0, 40)] * 4),
        st.sampled_from([0, (9, 200, 77)]),
        st.sampled_from(["constant", "constant", "edge", "reflect", "symmetric"]),
        st.sampled_from([255, -100]),
    ),
)


def padded(array, left, top, right, bottom, mode, fill):
    widths = (top, bottom), (left, right), *[(0, 0)] * (array.ndim - 2)
    if mode != "constant":
        return repeated(array, widths[:2], mode)
    inside = np.pad(np.ones(array.shape, bool), widths)
    return np.where(inside, np.pad(array, widths), fill).astype(array.dtype)


def one_at_a_time(array, step):
    """The step on its own, by Pillow and NumPy. A mask is int32 and has two axes."""
    is_mask = array.ndim == 2
    if isinstance(step, T.Resize):
        filter = FILTERS["nearest" if is_mask else step.interpolation]
        return np.asarray(resized(Image.fromarray(array), step.size[::-1], filter))
    if isinstance(step, T.Pad):
        fill = step.mask_fill if is_mask else step.fill
        return padded(array, *step.padding, step.padding_mode, fill)
    if isinstance(step, T.CenterCrop):
        (h, w), (y, x) = step.size, np.maximum(np.subtract(step.size, array.shape[:2]), 0)
        array = padded(array, x // 2, y // 2, x - x // 2, y - y // 2, "constant", 255 * is_mask)
        top, left = round((array.shape[0] - h) / 2), round((array.shape[1] - w) / 2)
        return array[top : top + h, left : left + w]
    return array[::-1] if isinstance(step, T.RandomVerticalFlip) else array[:, ::-1]


@settings(deadline=None, derandomize=True, max_examples=300, database=None)
@given(st.lists(steps, max_size=6), sides, sides, st.sampled_from(["JPEG", "PNG", "BMP"]))
def test_any_order_of_steps_equals_running_them_one_at_a_time(steps, height, width, kind):
    data, ids = encoded(photo(height, width), kind), noise(height, width, 0)
    image, mask = np.asarray(opened(data)), ids.astype(np.int32)
    for step in steps:
        image, mask = one_at_a_time(image, step), one_at_a_time(mask, step)
    (batch,) = fl.Loader(fl.open([data], mask=[ids]), steps, 1, threads=1, layout="HWC")
    assert_array_equal(batch["image"][0], image)
    assert_array_equal(batch["mask"][0], mask.astype(np.int64), strict=True)


def test_leading_steps_fold_into_one_operation():
    steps = [T.RandomCrop(90), T.RandomVerticalFlip(1), T.Resize(50), T.Pad(2), T.CenterCrop(40)]
    assert len(pipeline_of([*steps, T.RandomHorizontalFlip(1)]).draw(0, 100, 120)[1]) == 1


def test_random_crop_reaches_every_place_in_the_padded_image():
    image = noise(4, 5)
    loader = fl.Loader(fl.open([image] * 400), [T.RandomCrop(4, padding=1)], 100, layout="HWC")
    whole = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    windows = {whole[y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(4)}
    assert {crop.tobytes() for crop in joined(loader)} == windows


def test_random_crop_of_a_small_image_says_what_to_do():
    with pytest.raises(fl.SampleError, match=r"RandomCrop.*9x20 pixels.*pad_if_needed"):
        through(noise(20, 9), [T.RandomCrop(10)])
    assert through(noise(20, 9), [T.RandomCrop(10, pad_if_needed=True)]).shape == (10, 10, 3)


@pytest.mark.parametrize("size", [(375, 500), (40, 900), (900, 40), (5, 5)])
def test_random_resized_crop_draws_as_torchvision_does(size):
    torch, stats = pytest.importorskip("torch"), pytest.importorskip("scipy.stats")
    theirs = pytest.importorskip("torchvision.transforms").RandomResizedCrop
    torch.manual_seed(0)
    image, pipeline = torch.empty(3, *size), pipeline_of([T.RandomResizedCrop(224)])
    want = [theirs.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    drawn = [first_window(pipeline, *size, key) for key in range(2000)]
    got = [(w["y"]["start"], w["x"]["start"], w["y"]["length"], w["x"]["length"]) for w in drawn]
    assert stats.ks_2samp(got, want, method="asymp").pvalue.min() > 1e-3


@pytest.mark.parametrize("arguments", [(30,), (30, 2, 41), (None, 2, 50), ([17],), ((8, 9),)])
@pytest.mark.parametrize("size", [(61, 97), (97, 61), (30, 30)])
def test_resize_chooses_torchvisions_size(size, arguments):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    want = v2.Resize(*arguments)(Image.fromarray(noise(*size)))
    assert through(noise(*size), [T.Resize(*arguments)]).shape[1::-1] == want.size


def test_flips_happen_as_often_as_asked():
    pipeline = pipeline_of([T.RandomHorizontalFlip(0.3), T.RandomVerticalFlip()])
    drawn = [first_window(pipeline, 5, 5, key) for key in range(4000)]
    x, y = (np.array([w[axis]["reversed"] for w in drawn]) for axis in "xy")
    assert [x.mean(), y.mean(), (x & y).mean()] == pytest.approx([0.3, 0.5, 0.15], abs=0.025)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: T.Resize(0), "size must be from 1"),
        (lambda: T.Resize(2.5), "whole number"),
        (lambda: T.Resize(None), "give a size"),
        (lambda: T.Resize(8, "cubic"), "interpolation must be one of"),
        (lambda: T.Resize(8, antialias=False), "antialiased"),
        (lambda: T.Resize((8, 8), max_size=9), "max_size"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), "scale must be"),
        (lambda: T.RandomHorizontalFlip(2), "from 0 to 1"),
        (lambda: T.Pad((1, 2, 3)), "padding must be"),
        (lambda: T.Pad(1, padding_mode="wrap"), "padding_mode"),
        (lambda: T.Normalize([0.5], [0]), "zero"),
        (lambda: T.Normalize([1, 2], [1, 2, 3]), "differ in length"),
        (lambda: T.ToDtype("int8"), "dtype must be one of"),
        (lambda: fl.Loader(fl.open([noise(4, 4)]), [T.Normalize([1, 2], [1])], 1), "3 channels"),
    ],
)
def test_wrong_arguments_fail_at_once(make, words):
    with pytest.raises(fl.ConfigError, match=words):
        make()
