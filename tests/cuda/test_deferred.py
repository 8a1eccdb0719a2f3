"""Images that a script's own dataset leaves unmade are made on the GPU."""

from functools import partial

import pytest

pytest.importorskip("triton")
pytest.importorskip("torchvision")

import torch
from PIL import Image, ImageFilter
from torch.utils import data
from torch.utils._pytree import tree_map_only
from torchvision import transforms as v1

from feedline.torch import DataLoader
from tests.support.gpu import DEVICE
from tests.support.images import encoded, photo
from tests.support.pytorch import MEAN, STD, Calling, assert_same, epochs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

COLOUR = v1.Compose(
    [
        v1.Resize((12, 90)),  # Pillow 13 does this height first.
        v1.RandomCrop(12, padding=2, fill=(1, 2, 3)),
        v1.ColorJitter(0.4, 0.4, 0.4, 0.2),
        v1.RandomAutocontrast(1),
        v1.ToTensor(),
        v1.Normalize(MEAN, STD),
    ]
)


def sample(filter, path):
    image = Image.open(path)
    grey = v1.Compose(
        [v1.RandomResizedCrop(8), v1.RandomRotation(30, filter), v1.Grayscale(), v1.PILToTensor()]
    )
    early = grey(image).flip(-1)
    plain = v1.ToTensor()(image.copy().filter(ImageFilter.SHARPEN))
    views = [COLOUR(image), grey(image)]
    return {"views": views, "early": early, "plain": plain, "name": path.name}


# Only the CPU's bilinear warp equals Pillow's at every level, so those files are decoded there.
@pytest.mark.parametrize(("filter", "on_gpu"), [(Image.NEAREST, 2), (Image.BILINEAR, 0)])
def test_unmade_views_come_from_one_decode(tmp_path, filter, on_gpu):
    # The interpreter's time goes by the longest run of blocks, which restart markers keep short.
    path = tmp_path / "photo.jpg"
    path.write_bytes(encoded(photo(100, 112), quality=30, restart_marker_blocks=1))
    dataset = Calling(partial(sample, filter), [path] * 2)
    loader = DataLoader(dataset, 2, num_workers=1, device=DEVICE)
    ours = tree_map_only(torch.Tensor, torch.Tensor.cpu, epochs(loader)[0])
    assert_same(ours, epochs(data.DataLoader(dataset, 2, num_workers=1))[0])
    ((views, engine),) = loader._feedline.deferred.gpu.engines.items()
    assert (views, engine.stats.decoded_on_gpu, engine.stats.gpu_fallback) == (2, on_gpu, None)
