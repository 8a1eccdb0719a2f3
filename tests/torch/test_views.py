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


def kinds_and_batch(samples):
    return [type(x).__name__ for x in (samples[0][0], *samples[0][0])], data.default_collate(
        samples
    )


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"collate_fn": kinds_and_batch}])
def test_views_fuse_and_equal_calling_them(photos, options, opened, advice):
    loader = alike(ImageFolder(photos, certain()), **options)
    opened.clear()
    assert len([*loader]) == 3 and not opened and not advice()


def test_views_keep_their_type(photos, advice):
    views = v1.Compose([v1.CenterCrop(9), Views(v2.ToImage(), v2.ToImage())])
    alike(ImageFolder(photos, views), collate_fn=kinds_and_batch)
    assert not advice()


def test_views_in_a_loader_made_from_the_dataset(photos):
    ours = DataLoader(ImageFolder(photos, certain()), 5)
    rebuilt = data.DataLoader(ours.dataset, 5, num_workers=1, collate_fn=ours.collate_fn)
    assert_same([*rebuilt], [*data.DataLoader(ImageFolder(photos, certain()), 5)])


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
    ("steps", "why"),
    [
        ([Views(view(9), view(9, lambda image: image.rotate(9)))], "Views around <lambda>"),
        ([Views(view(9), view(9)), v2.RandomHorizontalFlip(1)], "after Views"),
        ([Views(view(9), view(9)), torch.stack], "stack"),
        ([Views(view(9), Views(view(8), view(7)))], "one tensor"),
        ([v1.ToTensor(), Views(v1.Normalize(MEAN, STD, True), v2.Identity())], "on a tensor"),
    ],
)
def test_what_would_differ_is_called(photos, steps, why, advice):
    alike(ImageFolder(photos, v1.Compose([v1.CenterCrop(20), *steps])))
    assert why in advice()[0]


def test_wrong_arguments_fail_at_once():
    for make in lambda: Views([view(9), view(9)]), lambda: Views(view(9)), lambda: PillowBlur(-1):
        with pytest.raises(fl.ConfigError):
            make()
