# ruff: noqa: E402
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils import data
from torchvision import models
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from feedline import transforms as T
from feedline.torch import DataLoader
from feedline.torch.known.translation import Translation
from tests.support.pytorch import MEAN, ROUNDING, STD, assert_same, compare


def certain(v):
    """Transforms whose arguments leave nothing to chance, and the levels that they may be off."""
    return [
        (v.Resize(21, Mode.BICUBIC, max_size=25), 0),
        (v.Resize((20, 33), Mode.NEAREST), 0),
        (v.CenterCrop((90, 21)), 0),
        (v.Pad((1, 2, 3, 4), (9, 8, 7)), 0),
        (v.Pad((1, 2), padding_mode="reflect"), 0),
        (v.Compose([v.CenterCrop(20), v.RandomCrop((26, 24), (1, 2, 3, 4), fill=5)]), 0),
        (v.RandomResizedCrop(16, (2, 2), (0.5, 0.6)), 0),
        (v.RandomHorizontalFlip(1), 0),
        (v.RandomApply([v.RandomVerticalFlip(1), v.RandomInvert(1)], 1), 0),
        (v.RandomChoice([v.RandomInvert(1), v.Compose([v.RandomEqualize(1)])], [0, 1]), 0),
        (v.Grayscale(), 0),
        (v.RandomGrayscale(1), 0),
        (v.RandomSolarize(99, 1), 0),
        (v.RandomPosterize(3, 1), 0),
        (v.RandomAutocontrast(1), 0),
        (v.RandomAdjustSharpness(1.7, 1), 0),
        (v.ColorJitter(saturation=(1.5, 1.5)), 0),
        (v.GaussianBlur((3, 7), 1.5), 1),
        (v.RandomRotation((20, 20), Mode.BILINEAR, True, fill=(1, 99, 3)), 1),
        (v.RandomAffine((5, 5), None, (1.2, 1.2), (9, 9, 4, 4), Mode.BILINEAR, 7, (3, 9)), 1),
    ]


def assert_fuses_alike(photos, transform, atol):
    Translation(transform, 3)  # which raises unless all of it fuses
    folder = data.Subset(ImageFolder(photos, transform), [0, 5, 10])
    assert_same([*DataLoader(folder)], [*data.DataLoader(folder)], atol)


@pytest.mark.parametrize(("transform", "levels"), certain(v1) + certain(v2), ids=repr)
def test_on_pillow_images(photos, transform, levels):
    assert_fuses_alike(photos, v1.Compose([transform, v1.PILToTensor()]), levels)


@pytest.mark.parametrize("size", [(10, 60), (20, 90), (40, 10)])
def test_resizes_and_blends_are_the_installed_pillows(photos, size):
    """Pillow 13 takes the first two sizes height first."""
    jitter = v1.ColorJitter(brightness=(0.7, 0.7))
    steps = [v1.Resize(size, Mode.BICUBIC), jitter, v1.Resize((5, 90)), v1.PILToTensor()]
    assert_fuses_alike(photos, v1.Compose(steps), 0)


@pytest.mark.parametrize(
    ("steps", "atol"),
    [
        ([v2.ToImage(), v2.Resize(20), v2.RGB(), v2.ToPureTensor()], 1),
        ([v2.ToImage(), v2.Resize(20, Mode.BICUBIC), v2.RandomHorizontalFlip(1)], 2),
        ([v1.PILToTensor(), v1.Resize(20), v1.Pad(2, 9)], 1),
        ([v1.ToTensor(), v1.Resize(20), v1.CenterCrop(24)], 1e-5),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Pad(2, 0.5)], ROUNDING),
        ([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)], ROUNDING),
        ([v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([100], [50])], ROUNDING),
        ([v1.PILToTensor(), torch.nn.Sequential(v1.ConvertImageDtype(torch.float32))], ROUNDING),
        ([models.ResNet50_Weights.DEFAULT.transforms(crop_size=20, resize_size=22)], ROUNDING),
    ],
    ids=repr,
)
def test_on_tensors(photos, steps, atol):
    assert_fuses_alike(photos, v2.Compose(steps), atol)


@pytest.mark.parametrize("v", [v1, v2])
def test_random_arguments_carry_over(v):
    theirs = [
        v.RandomResizedCrop((9, 8), (0.2, 0.9), (0.5, 2), Mode.BICUBIC),
        v.ColorJitter(0.1, 0.2, 0.3, 0.4),
        v.RandAugment(3, 4, 11, Mode.BILINEAR, (1, 2, 3)),
        v.TrivialAugmentWide(21),
        v.AutoAugment(v1.AutoAugmentPolicy.SVHN),
        v.RandomAffine(0, (0.1, 0.2)),
        v1.ToTensor(),
        v.RandomErasing(0.3, (0.1, 0.2), (0.5, 2), "random"),
    ]
    assert Translation(v.Compose(theirs), 3).fused.steps == (
        T.RandomResizedCrop((9, 8), (0.2, 0.9), (0.5, 2), "bicubic"),
        T.ColorJitter(0.1, 0.2, 0.3, 0.4),
        T.RandAugment(3, 4, 11, "bilinear", (1, 2, 3)),
        T.TrivialAugmentWide(21, fill=(0,)),
        T.AutoAugment(v1.AutoAugmentPolicy.SVHN, fill=(0,)),
        T.RandomAffine([0, 0], (0.1, 0.2), fill=(0,)),
        T.ToDtype("float32", True),
        T.RandomErasing(0.3, (0.1, 0.2), (0.5, 2), "random"),
    )


@pytest.mark.parametrize("before", [[], [v2.ToImage()]])
def test_erasing_bytes(photos, before):
    erasing = v2.RandomErasing(1, (0.25, 0.25), (1, 1), (1, 2, 3))
    transform = v2.Compose([v2.CenterCrop(20), *before, erasing, v2.ToImage()])
    Translation(transform, 3)
    images, _ = next(iter(DataLoader(ImageFolder(photos, transform), 4)))
    erased = (images == torch.tensor([1, 2, 3])[:, None, None]).all(1)
    assert erased.sum((1, 2)).tolist() == [100] * 4


class Backwards(v1.Compose):
    def __call__(self, image):
        return v1.Compose(self.transforms[::-1])(image)


def hooked():
    crop = v1.CenterCrop(9)
    crop.register_forward_hook(lambda module, given, image: image.rotate(90))
    return crop


def patched():
    crop = v2.CenterCrop(9)
    crop.transform = lambda image, params: image.crop((0, 0, 9, 9))
    return crop


def with_one_policy():
    augment = v1.AutoAugment()
    augment.policies = augment.policies[:1]
    return augment


@pytest.mark.parametrize(
    "steps",
    [
        [Backwards([v1.PILToTensor(), v1.Resize(9), v1.CenterCrop(12)])],
        [hooked(), v1.PILToTensor()],
        [patched(), v1.PILToTensor()],
        [with_one_policy(), v1.PILToTensor()],
        [v1.RandomApply([v1.Lambda(lambda image: image.rotate(5))]), v1.PILToTensor()],
        [v1.RandomApply([v1.Grayscale()]), v1.PILToTensor()],
        [v2.ToImage(), v2.Resize(9, antialias=False)],
        [v2.ToImage(), v2.Resize(9, Mode.NEAREST)],
        [v2.ToImage(), v2.ColorJitter(hue=0.3), lambda image: (image, type(image).__name__)],
        [v2.ToDtype(torch.float32, True), v2.PILToTensor()],
        [v1.Grayscale(), v1.ToTensor(), v2.Normalize(MEAN, STD)],
        [v1.ToTensor(), v2.ToDtype(torch.float64)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_what_would_differ_is_left_to_torchvision(photos, steps, logged):
    transform = v1.Compose([v1.CenterCrop(30), *steps])
    compare(data.Subset(ImageFolder(photos, transform), [0, 5, 10]))
    assert "threads" not in logged()[0]
