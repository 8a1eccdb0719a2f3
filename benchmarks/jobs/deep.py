"""Training crops of 16-bit PNGs and TIFFs, as float32 with all their precision."""

import random

import numpy as np

from benchmarks.harness import Race, epochs_of
from benchmarks.peers import torch_loader

BATCH = 16
FILES = 256
SIZE = 224
AREA = 0.3, 1.0
MEAN, STD = 0.5, 0.25


def inputs(suffix, channels, side):
    """Photos as a 12-bit sensor with some noise would give them, saved by OpenCV."""

    def files(setup):
        import cv2

        def make(root):
            rng = np.random.default_rng(0)
            flag = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
            options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == "tif" else []
            for i, path in enumerate(setup.files()[:FILES]):
                values = cv2.resize(cv2.imread(str(path), flag) * np.float32(16), (side, side))
                noisy = (values + rng.normal(0, 3, values.shape)).clip(0, 4095)
                cv2.imwrite(str(root / f"{i:04}.{suffix}"), noisy.astype(np.uint16), options)

        folder = setup.made(f"deep-{suffix}-{channels}", make)
        return sorted(map(str, folder.iterdir()))

    return files


def ours(files, channels):
    def start(setup):
        import feedline as fl
        from feedline import transforms as T

        steps = [
            T.Decode(channels=channels),
            T.RandomResizedCrop(SIZE, AREA),
            T.RandomHorizontalFlip(),
            T.Normalize([MEAN], [STD]),
        ]
        dataset = fl.open(files(setup))
        return epochs_of(fl.Loader(dataset, steps, BATCH, shuffle=True, threads=setup.threads))

    return start


def opencv(files):
    """It does not antialias, so it does less than we do."""

    def start(setup):
        import cv2

        cv2.setNumThreads(0)

        def load(file):
            image = cv2.imread(file, cv2.IMREAD_UNCHANGED)
            side = int(len(image) * random.uniform(*AREA) ** 0.5)
            top, left = (random.randint(0, len(image) - side) for _ in range(2))
            image = cv2.resize(image[top : top + side, left : left + side], (SIZE, SIZE))
            image = np.atleast_3d(cv2.flip(image, 1) if random.random() < 0.5 else image)
            planes = image.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
            return (planes / 65535 - MEAN) / STD

        return torch_loader(files(setup), load, setup.threads, BATCH)

    return start


def torchvision(files):
    def start(setup):
        import torch
        from torchvision.io import decode_image
        from torchvision.transforms import v2 as T

        steps = T.Compose(
            [
                T.RandomResizedCrop(SIZE, AREA),
                T.RandomHorizontalFlip(),
                T.ToDtype(torch.float32, scale=True),
                T.Normalize([MEAN], [STD]),
            ]
        )
        return torch_loader(files(setup), lambda f: steps(decode_image(f)), setup.threads, BATCH)

    return start


def race(name, suffix, channels, side):
    files = inputs(suffix, channels, side)
    peers = {"opencv": opencv(files)} | (
        {"torchvision": torchvision(files)} if suffix == "png" else {}
    )
    return Race(name, ours(files, channels), peers)


JOBS = [
    race("deep-png-grey", "png", 1, 1024),
    race("deep-png-colour", "png", 3, 512),
    race("deep-tiff-grey", "tif", 1, 1024),
]
