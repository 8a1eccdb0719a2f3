# ruff: noqa: E402
"""Seeded random programs of Pillow and tensor calls, in our loader and in PyTorch's."""

import copy
import io
import os
import pickle
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from torch.utils import data
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.transforms.functional import to_tensor as bound_to_tensor

from feedline.torch import DataLoader
from feedline.torch.deferred.calls import RULES
from tests.support.images import encoded, noise, photo
from tests.support.pytorch import MEAN, STD, Calling, assert_same, compare, tally_of

pytestmark = pytest.mark.filterwarnings("ignore")

PROGRAMS = int(os.environ.get("FEEDLINE_PROGRAMS", 500))
ENHANCERS = [getattr(ImageEnhance, n) for n in ("Brightness", "Contrast", "Color", "Sharpness")]


@pytest.fixture(autouse=True)
def thumbnails_are_deferred_too(monkeypatch):
    monkeypatch.setattr("feedline.torch.deferred.image._THUMBNAIL_PIXELS", 0)


def files():
    colour, exif = Image.fromarray(photo(101, 130)), Image.Exif()
    exif[0x0112] = 6
    return [
        encoded(colour, quality=90),
        encoded(photo(170, 99), subsampling=0, exif=exif),
        encoded(noise(100, 100), quality=95),
        encoded(noise(9, 5)),
        encoded(noise(1, 1), "PNG"),
        encoded(colour.convert("L")),
        encoded(colour, progressive=True),
        encoded(colour, "PNG", exif=exif),
        encoded(colour.convert("L"), "PNG"),
        encoded(colour, "PNG", transparency=(1, 2, 3)),
        encoded(colour.convert("CMYK")),
    ]


def size(r):
    return r.randint(1, 160), r.randint(1, 160)


def box(r, image, beyond=0):
    left, top = r.randint(-beyond, image.width - 1), r.randint(-beyond, image.height - 1)
    return (
        left,
        top,
        r.randint(left + 1, image.width + beyond),
        r.randint(top + 1, image.height + beyond),
    )


def fill(r):
    return r.choice([0, 77, None, (1, 200, 30), (9,), "red", (300, 0, 0)])


def enhance_after_a_change(r, image):
    enhancer = r.choice(ENHANCERS)(image)
    image.paste(9, box(r, image))
    return enhancer.enhance(0.4)


def set_pixel(r, image):
    access = image.load()
    access[0, 0] = access[image.width - 1, image.height - 1]


def leave_block(r, image):
    with image:
        return image.convert("RGB")


DEFERRABLE = [
    lambda r, x: x.convert(r.choice(["RGB", "RGB", "L", None])),
    lambda r, x: x.copy(),
    lambda r, x: x.crop(box(r, x)),
    lambda r, x: x.crop(box(r, x, beyond=20)),
    lambda r, x: x.resize(size(r), r.choice([None, *range(6)])),
    lambda r, x: x.resize((x.width, size(r)[1]), resample=Image.Resampling.BILINEAR),
    lambda r, x: x.transpose(r.randrange(7)),
    lambda r, x: x.rotate(
        r.choice([90, 180, r.uniform(0, 360)]),
        r.choice([0, 2, 3]),
        r.randrange(2),
        None,
        None,
        fill(r),
    ),
    lambda r, x: x.transform(
        size(r), 0, [r.choice([0, r.uniform(-2, 9)]) for _ in range(6)], r.randrange(4)
    ),
    lambda r, x: x.filter(ImageFilter.GaussianBlur(r.uniform(0, 5))),
    lambda r, x: r.choice(ENHANCERS)(x).enhance(r.choice([0, 1, 0.5, r.uniform(-1, 3)])),
    lambda r, x: ImageOps.expand(x, r.choice([3, (1, 9), (1, 2, 3, 4), -1, (2,)]), fill(r)),
    lambda r, x: ImageOps.solarize(x, r.uniform(-5, 260)),
    lambda r, x: ImageOps.posterize(x, r.randint(0, 8)),
    lambda r, x: r.choice([ImageOps.invert, ImageOps.equalize, ImageOps.autocontrast])(x),
    lambda r, x: F.adjust_hue(x, r.uniform(-0.55, 0.55)),
    lambda r, x: v2.functional.adjust_hue(x, r.uniform(-0.5, 0.5)),
    lambda r, x: v2.functional.permute_channels(
        x, r.choice([list, torch.tensor])(r.choice([r.sample(range(3), 3), [0, 0, 2], [0]]))
    ),
    lambda r, x: x.crop([*map(r.choice([float, np.int64, np.float32]), box(r, x))]),
    lambda r, x: F.rgb_to_grayscale(x, r.choice([1, 3])),
    lambda r, x: ImageOps.exif_transpose(x),
    lambda r, x: x.load() and None,
    lambda r, x: (x.size, x.mode, x.format, dict(x.info), getattr(x, "filename", 0), x.getbands()),
    lambda r, x: (dict(x.getexif()), getattr(x, "text", 0), type(x) == Image.Image),  # noqa: E721
    leave_block,
]
OTHER = [
    lambda r, x: x.convert(r.choice(["HSV", "RGBA", "1", "F", "P", "nonsense"])),
    lambda r, x: x.crop([side + r.choice([0.5, 0.2, 0.0]) for side in box(r, x)]),
    lambda r, x: x.crop(r.choice([(5, 5, 5, 9), (9, 9, 2, 20), (900, 900, 910, 910), (1, 2)])),
    lambda r, x: x.resize(size(r), 2, box(r, x)),
    lambda r, x: x.resize(r.choice([(0, 5), (4.0, 4), (9, 9)]), r.choice([2, 99]), None, 2.0),
    lambda r, x: x.transform(size(r), Image.Transform.EXTENT, box(r, x)),
    lambda r, x: x.filter(r.choice([ImageFilter.SMOOTH, ImageFilter.GaussianBlur((1, 2))])),
    lambda r, x: x.point(lambda level: level // 2),
    lambda r, x: ImageOps.autocontrast(x, cutoff=5),
    lambda r, x: x.paste(x.crop(box(r, x)), (3, 4)),
    lambda r, x: x.thumbnail(size(r)),
    lambda r, x: x.draft(r.choice(["RGB", "L"]), (30, 30)),
    lambda r, x: x.putalpha(99),
    lambda r, x: x.putpixel((0, 0), 7),
    lambda r, x: ImageDraw.Draw(x).line(box(r, x), 200),
    lambda r, x: ImageOps.exif_transpose(x, in_place=True),
    lambda r, x: ImageChops.difference(x, x.transpose(0)),
    lambda r, x: ImageStat.Stat(x).mean,
    lambda r, x: r.choice(ENHANCERS)(x).degenerate,
    lambda r, x: (x == x.copy(), x.copy() != x.transpose(0).transpose(0), x.getbbox()),
    lambda r, x: r.choice([copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])(x),
    lambda r, x: x.split()[0],
    lambda r, x: np.array(x),
    lambda r, x: np.asarray(x).flags.writeable,
    lambda r, x: encoded(x, "BMP"),
    lambda r, x: x.info.update(note=r.random()),
    lambda r, x: x.close(),
    enhance_after_a_change,
    set_pixel,
]
TO_TENSOR = [
    lambda r, x: F.to_tensor(x),
    lambda r, x: F.pil_to_tensor(x),
    lambda r, x: v2.functional.to_image(x),
    lambda r, x: tv_tensors.Image(x),
    lambda r, x: bound_to_tensor(x),
]


def add_in_place(r, x):
    before = x
    x += 1
    return before is x


def pasted(r, x):
    canvas = torch.zeros(3, 170, 170, dtype=r.choice([torch.float32, x.dtype]))
    canvas[: x.shape[-3], : x.shape[-2], : x.shape[-1]].copy_(x)
    return canvas


ON_TENSORS = [
    lambda r, x: F.normalize(x, *r.choice([(MEAN, STD), ([0.5], [0.5])]), r.random() < 0.5),
    lambda r, x: v2.functional.normalize(
        x, *r.choice([(MEAN, STD), ([0.5], [0.0])]), r.random() < 0.5
    ),
    lambda r, x: r.choice([F, v2.functional]).normalize(
        x, *map(r.choice([np.array, torch.tensor]), r.choice([(MEAN, STD), (0.5, 2)]))
    ),
    lambda r, x: F.convert_image_dtype(x, torch.float32),
    lambda r, x: v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)(x),
    lambda r, x: v2.ToPureTensor()(x),
    lambda r, x: x.float(),
    lambda r, x: x.clone(),
    lambda r, x: x.contiguous(),
    lambda r, x: x.to(memory_format=torch.contiguous_format),
    lambda r, x: x / r.choice([255, 255.0, 0, torch.tensor(2.0)]),
    lambda r, x: x * 2 - 1,
    lambda r, x: x.mul_(r.choice([2, 0.5])),
    lambda r, x: x.sub(torch.tensor(MEAN).view(r.choice([(3, 1, 1), (1, 1, 3)]))),
    lambda r, x: torch.stack([x, r.choice([x, x.clone(), torch.ones(x.shape, dtype=x.dtype)])]),
    lambda r, x: data.default_collate([x, x.clone()]),
    lambda r, x: torch.cat([x[None], x.clone().unsqueeze(0)]),
    lambda r, x: (x.shape, x.dtype, x.device, len(x), x.size(-1), x.requires_grad, x.is_cuda),
    lambda r, x: (x.stride() if min(x.shape) > 1 else 0, isinstance(x, torch.FloatTensor)),
    add_in_place,
    pasted,
]
FORCING = [
    lambda r, x: x.add(1, alpha=2),
    lambda r, x: x[0].fill_(3),
    lambda r, x: x.numpy().fill(1),
    lambda r, x: x.unsqueeze_(0),
    lambda r, x: x.flip(-1),
    lambda r, x: x.to(torch.float64),
    lambda r, x: np.array(x),
    lambda r, x: v2.Pad(2, fill={tv_tensors.Image: 9, "others": 0})(x),
    lambda r, x: (
        tv_tensors.wrap(torch.ones(3, 2, 2), like=x) if isinstance(x, tv_tensors.Image) else 0
    ),
    lambda r, x: r.choice([copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])(x),
    lambda r, x: torch.tensor(x),
    lambda r, x: torch.as_tensor(x, dtype=torch.float64),
    lambda r, x: torch.stack([x, x], 1),
    lambda r, x: x.detach(),
]


def run_program(seed, contents, choose):
    """Every value that the program made, or the error that a call raised in its place."""
    r = random.Random(seed)
    values = [Image.open(io.BytesIO(r.choice(contents)))]
    for _ in range(r.randint(1, 12)):
        usable = [x for x in values if isinstance(x, Image.Image | torch.Tensor)]
        x = usable[-1] if r.random() < 0.7 else r.choice(usable)
        try:
            values.append(r.choice(choose(r, x))(r, x))
        except Exception as error:
            values.append(type(error).__name__)
    return values


def shown(value):
    if not isinstance(value, Image.Image):
        return value
    try:
        return type(value), value.mode, value.size, value.tobytes(), value.info, type(value)
    except (ValueError, AssertionError, AttributeError) as error:  # It has been closed.
        return type(error).__name__


def assert_programs_agree(choose, atol=0):
    contents = files()
    programs = Calling(lambda seed: run_program(seed, contents, choose), range(PROGRAMS))
    ours = DataLoader(programs, 3, collate_fn=list)
    batches = zip(ours, data.DataLoader(programs, 3, collate_fn=list), strict=True)
    for number, both in enumerate(batches):
        for row, (mine, theirs) in enumerate(zip(*both, strict=True)):
            try:
                assert_same([*map(shown, mine)], [*map(shown, theirs)], atol, rtol=atol)
            except AssertionError as error:
                raise AssertionError(f"program {3 * number + row} differs") from error
    return tally_of(ours)


def test_every_rule_passes_its_probe():
    assert [name for name, rule in RULES.items() if not rule.agrees] == []


def test_hue_is_exact_on_a_million_colours():
    def sample(turn):
        return F.pil_to_tensor(F.adjust_hue(Image.open(io.BytesIO(content)), turn))

    content = encoded(noise(1000, 1000), "PNG", compress_level=0)
    assert "adjust_hue" in tally_of(compare(Calling(sample, [0.07, -0.3]), atol=0)).rules


def test_calls_that_can_be_deferred():
    tally = assert_programs_agree(lambda r, x: DEFERRABLE)
    assert tally.rules == RULES.keys() - {"to_tensor", "pil_to_tensor"}


def test_any_calls_of_pillow():
    assert assert_programs_agree(lambda r, x: r.choice([DEFERRABLE, OTHER])).forced


def test_tensors():
    def choose(r, x):
        if isinstance(x, Image.Image):
            return r.choice([DEFERRABLE, TO_TENSOR, TO_TENSOR])
        return r.choice([ON_TENSORS, ON_TENSORS, ON_TENSORS, FORCING])

    # A program may normalise several times, which magnifies the rounding.
    assert "to_tensor" in assert_programs_agree(choose, atol=1e-4).rules
