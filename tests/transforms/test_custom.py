import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance

import feedline as fl
from feedline import transforms as T
from feedline.transforms import custom
from tests.support.images import noise, write_photos
from tests.support.loading import joined, resized, through

IMAGE = noise(20, 31)


@pytest.fixture
def pairs(tmp_path):
    """Each mask is its image's red channel."""
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for i in range(12):
            pixels = noise(20, 31, seed=i)
            saved = Image.fromarray(pixels if folder == "images" else pixels[:, :, 0])
            saved.save(tmp_path / folder / f"{i}.png")
    return fl.open(tmp_path / "images", mask=tmp_path / "masks")


def test_functions_stand_anywhere():
    steps = [
        np.flipud,
        T.CenterCrop(10),
        T.Normalize([0], [1]),
        lambda x: x * 2.0,
        T.RandomHorizontalFlip(1),
    ]
    assert_allclose(through(IMAGE, steps), IMAGE[::-1][5:15, 10:20][:, ::-1] / 127.5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda image: image[:, :, 0],
        lambda image: Image.fromarray(image[:, :, 0]),
        lambda image: {"image": image[:, :, :1]},
        lambda image: image[:, :, 0].astype(np.float64),
        lambda image, mask: (image[:, :, 0], mask),
        lambda image, channel=0: image[:, :, channel],
    ],
)
def test_the_forms_that_a_function_may_return(function):
    assert_array_equal(through(IMAGE, [function]), IMAGE[:, :, :1])


@pytest.mark.parametrize(
    "roll",
    [
        lambda image, mask, rng: rolled(image, mask, rng),
        lambda x, y, z: rolled(x, y, z),
        lambda x, rng, mask: rolled(x, mask, rng),
        lambda x, labels, *, generator: rolled(x, labels, generator),
    ],
)
def test_the_mask_and_the_generator_are_passed(pairs, roll):
    (batch,) = fl.Loader(pairs, [T.RandomHorizontalFlip(), roll, T.CenterCrop(9)], 12)
    assert_array_equal(batch["mask"], batch["image"][:, 0])


def rolled(image, mask, rng):
    shift = rng.integers(1, 9)
    return np.roll(image, shift, 0), np.roll(mask, shift, 0).astype(np.int64)


def test_the_generator_is_keyed_by_sample_epoch_step_and_view():
    def draw(image, random):
        return np.append(image[0, :, 0], random.random())[None]

    def run(threads):
        data, steps = fl.open(np.zeros((8, 1, 1, 3), np.uint8)), [T.Repeat(2), draw, draw]
        return joined(fl.Loader(data, steps, 4, epochs=2, threads=threads))[..., 1:]

    assert len(np.unique(run(1))) == 8 * 2 * 2 * 2
    assert_array_equal(run(1), run(3))


def test_albumentations_is_repeatable_at_any_thread_count(pairs):
    A = pytest.importorskip("albumentations")
    pipeline = A.Compose([A.RandomCrop(9, 9), A.OneOf([A.HorizontalFlip(), A.Transpose()], p=1)])

    def run(threads, seed=0):
        return list(fl.Loader(pairs, [pipeline, A.VerticalFlip()], 2, seed=seed, threads=threads))

    batches = run(1)
    assert_array_equal(joined(batches)[:, 0], joined(batches, "mask"))
    assert_array_equal(joined(batches), joined(run(4)))
    assert not np.array_equal(joined(batches), joined(run(1, seed=1)))


def test_an_error_arrives_with_its_traceback_and_the_file(tmp_path):
    paths = write_photos(tmp_path, 2)

    def divide_badly(image):
        return image * (1 / 0)

    with pytest.raises(
        fl.SampleError, match=f"{paths[0].name}.*divide_badly.*ZeroDivision"
    ) as info:
        list(fl.Loader(fl.open(tmp_path), [divide_badly], 2))
    assert "return image * (1 / 0)" in "".join(traceback.format_exception(info.value))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: None, "must return the image"),
        (lambda image: image.astype(np.int64), "returned int64"),
        (lambda image: image[:5], "mask of the image's size"),
    ],
)
def test_an_unusable_result_is_explained(pairs, function, words):
    with pytest.raises(fl.SampleError, match=words):
        list(fl.Loader(pairs, [function], 2))


@pytest.mark.parametrize("function", [lambda: 0, lambda a, b, c, d: 0, lambda image, *, size: 0])
def test_a_function_that_cannot_be_called_fails_at_once(function):
    with pytest.raises(fl.ConfigError):
        T.Compose([function])


def test_a_torchvision_transform_is_refused_since_it_would_do_nothing():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    with pytest.raises(fl.ConfigError, match=r"feedline\.transforms"):
        T.Compose([v2.RandomHorizontalFlip()])


@dataclass(frozen=True)
class DimSquare(T.Fused):
    side: int
    size: int
    repeats: int = 1

    @staticmethod
    def plan(image, settings, key):
        side, size = settings[0], settings[1]
        custom.crop(image, custom.below(key, 0, 2), 0, side, side)
        custom.resize(image, size, size, custom.BILINEAR)
        for _ in range(int(settings[2])):
            custom.flip(image, True)
        custom.adjust(image, custom.BRIGHTNESS, 0.5)


@pytest.mark.usefixtures("pillow_12")
def test_a_fused_step_draws_and_needs_no_python():
    loader = fl.Loader(fl.open([IMAGE] * 20), [DimSquare(15, 8)], 20, layout="HWC")
    squares = [resized(Image.fromarray(IMAGE[:15, x : x + 15]), (8, 8)) for x in (0, 1)]
    wanted = {
        np.flipud(ImageEnhance.Brightness(square).enhance(0.5)).tobytes() for square in squares
    }
    assert {image.tobytes() for image in joined(loader)} == wanted
    assert not loader.stats.seconds["functions"]


@pytest.mark.parametrize("step", [DimSquare(21, 8), DimSquare(15, 0), DimSquare(15, 8, 99)])
def test_a_fused_step_cannot_leave_the_image(step):
    with pytest.raises(fl.FeedlineError, match="DimSquare"):
        through(IMAGE, [step])


@pytest.mark.parametrize(
    "function",
    [
        lambda image, boxes: image,
        lambda image, label: image,
        lambda image, boxes, labels: image,
        lambda image, keypoints, rng: image,
        lambda image, mask, bboxes: image,
    ],
)
def test_an_argument_that_no_step_is_given_is_refused(function):
    with pytest.raises(fl.ConfigError, match=r"takes '(boxes|label|keypoints|bboxes)'"):
        T.Lambda(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda image: (image, image[:, :, 0]),
        lambda x, y: (x, y),
        lambda image, mask: (image, mask, 1),
        lambda image: {"image": image, "boxes": []},
    ],
)
def test_nothing_that_a_function_returns_is_dropped(pairs, function):
    for data in (pairs, fl.open([IMAGE])):
        with pytest.raises(fl.SampleError, match="a step returns its image"):
            list(fl.Loader(data, [function], 1))


def test_a_mask_is_not_returned_in_vain():
    with pytest.raises(fl.SampleError, match="has no masks"):
        through(IMAGE, [lambda image, mask: (image, image[:, :, 0])])


def test_albumentations_for_boxes_or_keypoints_needs_a_dataset_with_objects():
    A = pytest.importorskip("albumentations")
    boxes = A.Compose([A.HorizontalFlip()], bbox_params=A.BboxParams("coco"))
    points = A.Compose([A.HorizontalFlip()], keypoint_params=A.KeypointParams("xy"))
    for pipeline in (boxes, points):
        with pytest.raises(fl.ConfigError, match="bbox_params"):
            through(IMAGE, [pipeline])
    assert_array_equal(through(IMAGE, [A.ReplayCompose([A.VerticalFlip(p=1)])]), IMAGE[::-1])


def test_a_fused_step_cannot_assign_a_size():
    @dataclass(frozen=True)
    class Widen(T.Fused):
        @staticmethod
        def plan(image, settings, key):
            image.width = 5000
            custom.crop(image, 4000, 0, 10, 10)

    with pytest.raises(fl.FeedlineError, match="assigned to the image's shape"):
        through(IMAGE, [Widen()])


def flipped_in_place(image):
    image[:] = image[::-1].copy()
    return image


@pytest.mark.parametrize(
    "function",
    [
        lambda image: image[:, ::-1],
        lambda image, rng: image[::-1, ::-1] / 255 - 0.5,
        lambda image: np.rot90(image),
        flipped_in_place,
    ],
)
def test_a_function_cannot_turn_an_image_away_from_its_mask(pairs, function):
    steps = [T.CenterCrop(17), function]
    with pytest.raises(fl.SampleError, match=r"not its mask.*f\(image, mask\)"):
        list(fl.Loader(pairs, steps, 1))
    assert len(list(fl.Loader(pairs, [*steps, T.FullSizeMasks()], 1))) == len(pairs)


@pytest.mark.parametrize(
    "function",
    [
        lambda image: 255 - image,
        lambda image: image[..., ::-1],
        lambda image: image * 0,
        lambda image, state: state.integers(0, 256, image.shape, np.uint8),
    ],
)
def test_a_function_of_colours_needs_no_mask(pairs, function):
    for got, plain in zip(fl.Loader(pairs, [function], 1), fl.Loader(pairs, [], 1), strict=True):
        assert_array_equal(got["mask"], plain["mask"])
