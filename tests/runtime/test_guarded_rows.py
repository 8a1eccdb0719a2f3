"""The whole row path under random lists of steps, in scratch memory that ends at a guard page."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from feedline.codecs.pillow import decode_image
from feedline.jit.scratch import Scratch
from tests.support.guarded import guarded
from tests.support.images import encoded, noise
from tests.support.loading import opened, resized, through
from tests.support.png import FORMS, assemble, random_chunks

pytestmark = pytest.mark.simd

SIDES = 1, 2, 3, 4, 5, 15, 16, 17, 31, 33, 64, 129, 300
FILTERS = "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"


def guard_scratch(monkeypatch, byte=0xFF):
    """Scratch grows by no more than is asked, so each piece in turn is the one at the guard."""

    def grow(scratch):
        scratch.adopt(guarded(int(scratch.record["wanted"][0]) + 63 & -64))
        scratch.memory[:] = byte

    monkeypatch.setattr(Scratch.__init__, "__defaults__", (0,))
    monkeypatch.setattr(Scratch, "grow", grow)


def source(rng):
    """An array or a file's bytes, and the upright image that it holds."""
    pixels = noise(rng.choice(SIDES), rng.choice(SIDES), rng.choice([0, 3, 3, 4]), rng.randrange(9))
    image, kind = Image.fromarray(pixels), rng.choice(["JPEG", "JPEG", "PNG", "WEBP", "array"])
    if kind == "array":
        return pixels, image.convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = rng.randint(1, 8)
    if kind == "JPEG" and image.mode == "RGBA":
        image = image.convert("RGB")
    data = encoded(image, kind, exif=exif, subsampling=rng.randrange(3))
    return data, ImageOps.exif_transpose(opened(data))


def untouched(image, mask):
    return image, mask


def turned(image, mask):
    return image.swapaxes(0, 1)[::-1], mask.T[::-1]


def geometry(rng, image, mask):
    """A step that draws nothing, and the image and the mask that it should leave."""
    (width, height), choice = image.size, rng.randrange(8)
    if choice < 2:
        size, filter = (rng.choice(SIDES), rng.choice(SIDES)), rng.choice(FILTERS)
        image = resized(image, size, Image.Resampling[filter.upper()])
        return T.Resize(size[::-1], filter), image, mask.resize(size, Image.Resampling.NEAREST)
    if choice == 2:
        left, top = rng.randrange(width), rng.randrange(height)
        box = left, top, rng.randint(left + 1, width), rng.randint(top + 1, height)
        return (
            T.Pad((-left, -top, box[2] - width, box[3] - height)),
            image.crop(box),
            mask.crop(box),
        )
    if choice == 3:
        left, top, right, bottom = amounts = [rng.choice([0, 1, 7, 40]) for _ in range(4)]
        mode = rng.choice(["constant", "constant", "edge", "reflect", "symmetric"])
        ignore, border = rng.choice([255, -100]), ((top, bottom), (left, right))
        image = Image.fromarray(np.pad(image, (*border, (0, 0)), mode))
        filling = {"constant_values": ignore} if mode == "constant" else {}
        mask = Image.fromarray(np.pad(mask, border, mode, **filling))
        return T.Pad(amounts, 0, mode, ignore), image, mask
    if choice == 4:
        return T.ReverseChannels(), Image.fromarray(np.asarray(image)[..., ::-1]), mask
    if choice == 5 and rng.random() < 0.5:
        return untouched, image, mask
    step, move = {
        5: (turned, Image.Transpose.ROTATE_90),
        6: (T.RandomHorizontalFlip(1), Image.Transpose.FLIP_LEFT_RIGHT),
        7: (T.RandomVerticalFlip(1), Image.Transpose.FLIP_TOP_BOTTOM),
    }[choice]
    return step, image.transpose(move), mask.transpose(move)


def one_batch(image, mask, steps, **options):
    steps = [T.Decode(upright=True), *steps]  # the masks are those of the upright images
    (batch,) = fl.Loader(fl.open([image], mask=[mask]), steps, 1, threads=1, **options)
    return batch["image"][0], batch["mask"][0]


def check_geometry(seed):
    rng = random.Random(seed)
    stored, image = source(rng)
    ids = noise(image.height, image.width, 0, seed) // rng.choice([1, 250])
    mask, steps = Image.fromarray(ids.astype(np.int32)), []
    for _ in range(rng.randrange(6)):
        step, image, mask = geometry(rng, image, mask)
        steps.append(step)
    steps += [T.CachePixels(0.01)] * (seed % 4 == 0)
    found = one_batch(stored, rng.choice([ids, encoded(ids, "PNG")]), steps, layout="HWC")
    assert_array_equal(found[0], image, f"seed {seed}: {steps}")
    assert_array_equal(found[1], mask, f"seed {seed}: {steps}")


def test_any_order_of_geometry_equals_pillow(monkeypatch):
    guard_scratch(monkeypatch)
    for seed in range(200):
        check_geometry(seed)


def any_step(rng):
    size, floats = (rng.choice(SIDES), rng.choice(SIDES)), T.ToDtype("float32", scale=True)
    return rng.choice(
        [
            T.RandomResizedCrop(size, interpolation=rng.choice(FILTERS)),
            T.RandomBalancedCrop(size, 0.01, 3, mask_fill=rng.choice([255, -1])),
            T.RandomCrop(size, 3, pad_if_needed=True, padding_mode="reflect"),
            T.LegacyResize(size, rng.choice(["bilinear", "nearest", "bicubic", "area"])),
            T.DistortedBoxCrop(),
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(),
            T.ReverseChannels(),
            T.ColorJitter(0.4, 0.4, 0.4, 0.1),
            T.GaussianBlur(5),
            T.PillowBlur(),
            T.RandomAdjustSharpness(2, 1),
            T.RandomAutocontrast(1),
            T.RandomEqualize(1),
            T.RandomGrayscale(1),
            T.RandomRotation(170, rng.choice(FILTERS[:3]), expand=rng.random() < 0.5),
            T.RandomErasing(1),
            T.ToDtype("uint8", scale=True),
            floats,
            [floats, T.RandomContrast(0.5, 1.5), T.RandomHue(0.2), T.Clip()],
            [floats, T.RandomSaturation(0.5, 1.5), T.RandomWeightedGrayscale(0.5)],
        ]
    )


def check_leftovers(monkeypatch, seed):
    rng = random.Random(seed)
    stored, image = source(rng)
    ids = noise(image.height, image.width, 0, seed)
    steps = [any_step(rng) for _ in range(rng.randint(1, 5))]
    options, results = {"seed": seed, "layout": rng.choice(["CHW", "HWC"])}, []
    for byte in (0, 0xFF):  # the second makes floats that are not numbers
        guard_scratch(monkeypatch, byte)
        results.append(one_batch(stored, ids, steps, **options))
    for first, second in zip(*results, strict=True):
        assert np.isfinite(second).all(), f"seed {seed}: {steps}"
        assert_array_equal(first, second, f"seed {seed}: {steps}")


def test_no_result_depends_on_what_scratch_held(monkeypatch):
    for seed in range(150):
        check_leftovers(monkeypatch, seed)


@pytest.mark.parametrize(("colour", "depth"), FORMS)
def test_every_form_of_png_is_resized_in_little_memory(monkeypatch, colour, depth):
    monkeypatch.setattr(Scratch, "grow", lambda scratch: pytest.fail("8 MB were not enough"))
    first, *rest = random_chunks(np.random.default_rng(0), 200, 150, colour, depth)
    image, exif = Image.fromarray(decode_image(assemble([first, *rest]))[0]), Image.Exif()
    for orientation, upright in ((1, image), (6, image.transpose(Image.Transpose.ROTATE_270))):
        exif[0x0112] = orientation
        data = assemble([first, (b"eXIf", exif.tobytes()[6:]), *rest])
        assert_array_equal(through(data, [T.Resize((40, 50))]), resized(upright, (50, 40)))
        legacy = [T.Decode(deep=False), T.LegacyResize((40, 50))]
        assert_array_equal(through(data, legacy), through(np.asarray(upright), legacy))
