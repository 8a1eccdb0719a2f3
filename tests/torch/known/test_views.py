# ruff: noqa: E402
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import feedline as fl
from feedline.torch import DataLoader, PillowBlur, Views
from tests.support.pytorch import MEAN, STD, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def view(size, *steps):
    return v1.Compose([v1.CenterCrop(size), *steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])


def certain():
    views = Views(view(24, PillowBlur(1.5)), view(9, v1.Grayscale(3)), v1.PILToTensor())
    return v1.Compose([v1.Resize((28, 30)), views])


def alike(folder, **options):
    ours = DataLoader(folder, 5, **options)
    assert_same([*ours], [*data.DataLoader(folder, 5, **options)])
    return ours


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_views_fuse_and_equal_calling_them(photos, options, opened):
    loader = alike(ImageFolder(photos, certain()), **options)
    opened.clear()
    assert len([*loader]) == 3 and not opened


def test_one_transform_given_twice_draws_twice(photos):
    crop = v1.Compose([v1.RandomResizedCrop(16), PillowBlur(), v1.PILToTensor()])
    folder = ImageFolder(photos, Views(crop, crop))
    for options in {}, {"collate_fn": lambda samples: data.default_collate(samples)}:
        views, _ = next(iter(DataLoader(folder, 4, sampler=[0] * 4, **options)))
        assert len({image.numpy().tobytes() for image in torch.cat(views)}) == 8


def test_a_change_to_one_view_shows(photos):
    folder = ImageFolder(photos, Views(view(9), view(9, blur := PillowBlur(1))))
    loader = DataLoader(folder, 12)
    blur.radius = 3
    assert_same([*loader], [*data.DataLoader(folder, 12)])


@pytest.mark.parametrize(
    "steps",
    [
        [Views(view(9), view(9, lambda image: image.rotate(9)))],
        [Views(view(9), view(9)), v2.RandomHorizontalFlip(1)],
        [Views(view(9), view(9)), torch.stack],
        [Views(view(9), Views(view(8), view(7)))],
        [v1.ToTensor(), Views(v1.Normalize(MEAN, STD, True), v2.Identity())],
    ],
)
def test_what_would_differ_is_called(photos, steps, opened):
    loader = alike(ImageFolder(photos, v1.Compose([v1.CenterCrop(20), *steps])))
    opened.clear()
    assert [*loader] and opened


def test_wrong_arguments_fail_at_once():
    for make in lambda: Views([view(9), view(9)]), lambda: Views(view(9)), lambda: PillowBlur(-1):
        with pytest.raises(fl.ConfigError):
            make()
