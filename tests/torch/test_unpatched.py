"""The drop-in as it ships, beside PyTorch and Pillow as they are installed."""

import pytest

pytest.importorskip("torchvision")

from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from tests.support.images import write_photos
from tests.support.pytorch import MEAN, STD, compare

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def as_pillow_12():
    """Takes the place of the fixture that patches Pillow."""


@pytest.fixture
def any_batch_pays():
    """Takes the place of the fixture that lowers the thresholds."""


@pytest.mark.parametrize("size", [(30, 60), (300, 400)], ids=["thumbnails", "photos"])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 8, "num_workers": 2},
        {"batch_size": 1, "collate_fn": lambda samples: data.default_collate(samples)},
        {"batch_size": 8, "collate_fn": lambda samples: data.default_collate(samples)},
    ],
)
def test_batches_are_pytorchs_on_either_side_of_the_thresholds(tmp_path, size, options):
    write_photos(tmp_path, 16, size=size)
    steps = [v1.Resize(20), v1.CenterCrop(16), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    compare(ImageFolder(tmp_path, v1.Compose(steps)), shuffle=True, **options)
