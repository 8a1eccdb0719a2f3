"""Super-resolution: crops of 64 and 256 pixels, from PNG pairs of the size of DIV2K's."""

import itertools
import random

import numpy as np

from benchmarks.harness import Race, epochs_of
from benchmarks.inputs import mosaics

SIZE, SCALE, CROP = (2040, 1356), 4, 64
PAIRS = 64  # half a gigabyte of pixels, which is far more than the processor's caches hold
BATCH = 16
PEER_BATCHES = 4  # of a peer's endless stream count as an epoch, so that it never stalls at an end


def pairs(setup):
    from PIL import Image

    def make(root):
        (root / "HR").mkdir()
        (root / "LR").mkdir()
        for path in setup.files(mosaics(SIZE, PAIRS)(setup)):
            image = Image.open(path)
            image.save(root / "HR" / f"{path.stem}.png")
            small = image.resize([side // SCALE for side in SIZE], Image.Resampling.BICUBIC)
            small.save(root / "LR" / f"{path.stem}x{SCALE}.png")

    return setup.made("2k-pairs", make)


def ours(cached):
    def start(setup):
        import feedline as fl

        dataset = fl.open(pairs(setup), image="LR", target="HR")
        steps = fl.recipes.super_resolution(True, scale=SCALE, size=CROP)
        steps += [fl.transforms.CachePixels()] * cached
        # DIV2K has 800 pairs, so an epoch of that length has the usual share of starts and ends.
        repeated = dataset[np.arange(800 if cached else 4 * PAIRS) % PAIRS]
        return epochs_of(fl.Loader(repeated, steps, BATCH, shuffle=True, threads=setup.threads))

    return start


def opencv(floats_first):
    """BasicSR makes floats of each whole image. Cropping before that is the quicker way."""

    def start(setup):
        import cv2
        import torch

        cv2.setNumThreads(0)
        files = [setup.files(pairs(setup) / name) for name in ("LR", "HR")]

        def floats(pixels):
            return pixels.astype(np.float32) / 255

        class Pairs(torch.utils.data.Dataset):
            def __getitem__(self, index):
                top, left = (random.randint(0, side // SCALE - CROP) for side in SIZE[::-1])
                across, down, transposes = (random.random() < 0.5 for _ in range(3))
                tensors = []
                for paths, times in zip(files, (1, SCALE), strict=True):
                    data = np.frombuffer(paths[index].read_bytes(), np.uint8)
                    image = cv2.imdecode(data, cv2.IMREAD_COLOR)
                    image = floats(image) if floats_first else image
                    image = image[times * top :, times * left :][: times * CROP, : times * CROP]
                    image = image[:: -1 if down else 1, :: -1 if across else 1]
                    image = image.swapaxes(0, 1) if transposes else image
                    image = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_BGR2RGB)
                    image = image if floats_first else floats(image)
                    tensors.append(torch.from_numpy(image.transpose(2, 0, 1)))
                return tensors

        order = itertools.cycle(np.random.default_rng(0).permutation(PAIRS).tolist())
        loader = torch.utils.data.DataLoader(
            Pairs(), BATCH, sampler=order, num_workers=setup.threads
        )
        batches = iter(loader)
        return lambda: sum(len(next(batches)[0]) for _ in range(PEER_BATCHES))

    return start


PEERS = {"BasicSR's steps": opencv(True), "OpenCV, crop first": opencv(False)}
JOBS = [
    Race("super-resolution", ours(cached=False), PEERS),
    Race("super-resolution-cached", ours(cached=True), PEERS),
]
