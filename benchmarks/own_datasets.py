"""Datasets and transforms as training scripts write them, which the drop-in knows nothing about."""

import random

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset
from torchvision import transforms as T
from torchvision.transforms import functional as F

from benchmarks.peers import MEAN, STD


class Photos(Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class OpenCvPhotos(Photos):
    def __getitem__(self, index):
        import cv2

        pixels = cv2.cvtColor(cv2.imread(str(self.paths[index])), cv2.COLOR_BGR2RGB)
        return self.transform(image=pixels)["image"], index


class Rows(Dataset):
    """A table of numbers, with no image in it."""

    def __init__(self, count):
        self.rows = torch.rand(count, 64)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], index


class Preset:
    """Like torchvision's presets, it hides its steps and makes floats from a uint8 tensor."""

    def __init__(self):
        self.steps = T.Compose(
            [
                T.RandomResizedCrop(224),
                T.RandomHorizontalFlip(),
                T.PILToTensor(),
                T.ConvertImageDtype(torch.float),
                T.Normalize(MEAN, STD),
            ]
        )

    def __call__(self, image):
        return self.steps(image)


def read_a_pixel(image):
    """Needs the pixels, and costs next to nothing itself."""
    image.getpixel((0, 0))
    return image


_JITTER = T.Compose(
    [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]
)


def _normalised(image):
    return F.normalize(F.to_tensor(image), MEAN, STD)


def _view(image, size, scale, blur_chance, solarize_chance=0):
    box = T.RandomResizedCrop.get_params(image, scale, (3 / 4, 4 / 3))
    image = F.resized_crop(image, *box, (size, size), T.InterpolationMode.BICUBIC)
    image = _JITTER(F.hflip(image) if random.random() < 0.5 else image)
    if random.random() < blur_chance:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    if random.random() < solarize_chance:
        image = ImageOps.solarize(image)
    return _normalised(image)


def ten_views(image):
    """DINO's two large and eight small views."""
    large = [_view(image, 224, (0.4, 1), 1), _view(image, 224, (0.4, 1), 0.1, 0.2)]
    return large + [_view(image, 96, (0.05, 0.4), 0.5) for _ in range(8)]


class Boxes(Photos):
    """DETR's geometry. The script's own code moves the boxes, of which each photo gets seven."""

    def __init__(self, paths):
        super().__init__(paths, _normalised)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        corners = torch.rand(7, 2, 2).sort(1).values * torch.tensor(image.size)
        if random.random() < 0.5:
            image = F.hflip(image)
            corners[..., 0] = image.width - corners[..., 0].flip(1)
        if random.random() < 0.5:
            image, corners = _resized(image, corners, random.choice([400, 500, 600]))
            height, width = (random.randint(384, min(side, 600)) for side in image.size[::-1])
            top, left, _, _ = T.RandomCrop.get_params(image, (height, width))
            image = F.crop(image, top, left, height, width)
            corners = (corners - torch.tensor([left, top])).clamp(min=0)
            corners = corners.minimum(torch.tensor(image.size))
        image, corners = _resized(image, corners, random.randrange(480, 801, 32), longest=1333)
        return self.transform(image), corners.flatten(1)


def _resized(image, corners, shortest, longest=None):
    resized = F.resize(image, shortest, max_size=longest)
    return resized, corners * torch.tensor(resized.size) / torch.tensor(image.size)


def padded(samples):
    """Copies images of unequal sizes into one batch of zeros."""
    images, boxes = zip(*samples, strict=True)
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    batch = torch.zeros(len(images), 3, height, width)
    for row, image in zip(batch, images, strict=True):
        row[:, : image.shape[1], : image.shape[2]].copy_(image)
    return batch, boxes
