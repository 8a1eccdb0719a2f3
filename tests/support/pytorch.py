"""Our DataLoader beside PyTorch's."""

import random

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from feedline.torch import DataLoader

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROUNDING = 2e-6  # we scale and shift in one step, and torch in three


def epochs(loader, count=1, seed=0):
    """The batches, and then a draw that shows what became of torch's generator."""
    torch.manual_seed(seed)
    random.seed(seed)
    return [[*loader] for _ in range(count)], torch.rand(1)


def assert_same(ours, theirs, atol=ROUNDING, rtol=0):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, atol, rtol)
    elif isinstance(theirs, dict):
        assert_same([*ours.items()], [*theirs.items()], atol, rtol)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol, atol, strict=True)
    elif torch.is_tensor(theirs):
        torch.testing.assert_close(ours, theirs, atol=atol, rtol=rtol, equal_nan=True)
    else:
        assert ours == theirs


def compare(dataset, *args, count=1, atol=ROUNDING, **options):
    """Asserts that the two loaders give the same, and returns ours."""
    ours = DataLoader(dataset, *args, **options)
    theirs = data.DataLoader(dataset, *args, **options)
    assert len(ours) == len(theirs)
    assert_same(epochs(ours, count), epochs(theirs, count), atol)
    return ours


def opened_by_pillow(monkeypatch):
    """A list that gains an entry whenever this process opens an image as the datasets do."""
    calls, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: calls.append(file) or open_image(file))
    return calls


class Calling(data.Dataset):
    """A script's own dataset, whose sample is `function(item)`."""

    def __init__(self, function, items):
        self.function, self.items = function, items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.function(self.items[index])


def loading(paths, *steps):
    """A script's own dataset, which opens these files as torchvision's do."""
    from torchvision.datasets.folder import pil_loader
    from torchvision.transforms import Compose

    return Calling(Compose([pil_loader, *steps]), paths)


def tally_of(loader):
    """What has become of the images of a loader on the deferred route."""
    return loader._feedline.deferred.tally


def assert_all_deferred(loader):
    tally = tally_of(loader)
    assert (tally.deferred, tally.first_forcing_call) == (tally.opened, "") and tally.opened
