"""Images with masks: PNG street scenes of 2048x1024, and JPEG photos."""

import itertools
import struct
import zlib

import numpy as np

from benchmarks.harness import Race, epochs_of

BATCH = 8
FRAMES = 256  # far more than the processor's caches hold
PEER_BATCHES = 6  # of a peer's endless stream count as an epoch, so that it never stalls at an end
JITTER = 0.3, 0.3, 0.3, 0.05


def frames(setup):
    """Copies of the real frames. A comment in each keeps the pixel cache from seeing repeats."""
    originals = [setup.files(setup.frames() / name) for name in ("train_img", "train_label")]

    def make(root):
        for name, paths in zip(("images", "masks"), originals, strict=True):
            (root / name).mkdir()
            for i in range(FRAMES):
                data, note = paths[i % len(paths)].read_bytes(), b"tEXtComment\0%d" % i
                chunk = struct.pack(">I", len(note) - 4) + note + zlib.crc32(note).to_bytes(4)
                (root / name / f"{i:04}.png").write_bytes(data[:-12] + chunk + data[-12:])

    return setup.made("cityscapes-pairs", make)


def photos(setup):
    """The photos, each with a part of a real mask stretched over it."""
    from PIL import Image

    masks = setup.files(setup.frames() / "train_label")

    def make(root):
        (root / "images").mkdir()
        (root / "masks").mkdir()
        for i, path in enumerate(setup.files()):
            (root / "images" / f"{i:04}.jpg").symlink_to(path.resolve())
            left = i * 97 % 1024
            part = Image.open(masks[i % len(masks)]).crop((left, 0, left + 1024, 1024))
            part.resize(Image.open(path).size, 0).save(root / "masks" / f"{i:04}.png")

    return setup.made("photo-pairs", make)


def pair_files(setup, inputs):
    return [[str(p) for p in setup.files(inputs(setup) / name)] for name in ("images", "masks")]


def ours(inputs, steps, batch=BATCH):
    def start(setup):
        import feedline as fl

        pairs = fl.open(inputs(setup), image="images", mask="masks")
        return epochs_of(fl.Loader(pairs, steps(fl), batch, shuffle=True, threads=setup.threads))

    return start


def albumentations(inputs, size):
    """It has no limit on a class's share, so it does less than we do."""

    def start(setup):
        import albumentations as A
        import cv2
        import torch

        cv2.setNumThreads(0)
        images, masks = pair_files(setup, inputs)
        steps = A.Compose(
            [
                A.RandomScale((-0.5, 1.0), p=1),
                A.RandomCrop(*size, pad_if_needed=True, fill_mask=255),
                A.HorizontalFlip(),
                A.ColorJitter(*JITTER, p=1),
                A.Normalize(),
            ]
        )

        class Pairs(torch.utils.data.Dataset):
            def __getitem__(self, i):
                image = cv2.imread(images[i], cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
                done = steps(image=image, mask=cv2.imread(masks[i], cv2.IMREAD_UNCHANGED))
                return done["image"], done["mask"]

        order = itertools.cycle(np.random.default_rng(0).permutation(len(images)).tolist())
        loader = torch.utils.data.DataLoader(
            Pairs(), BATCH, sampler=order, num_workers=setup.threads
        )
        batches, count = iter(loader), PEER_BATCHES * (1 if inputs is frames else 8)
        return lambda: sum(len(next(batches)[0]) for _ in range(count))

    return start


def tf_cityscapes(cached):
    def start(setup):
        import tensorflow as tf

        def load(image, mask):
            image = tf.io.decode_png(tf.io.read_file(image), channels=3)
            mask = tf.io.decode_png(tf.io.read_file(mask), channels=1)
            resize = tf.compat.v1.image.resize
            mask = resize(mask, [400, 400], "nearest")
            return resize(image, [400, 400]), tf.cast(mask, tf.int64)  # as ours are

        data = tf.data.Dataset.from_tensor_slices(tuple(pair_files(setup, frames)))
        if cached:
            data = data.map(load, num_parallel_calls=setup.threads).cache().shuffle(FRAMES).repeat()
        else:
            data = data.shuffle(FRAMES).repeat().map(load, num_parallel_calls=setup.threads)
        batches = iter(data.batch(16).prefetch(2))
        count = FRAMES // 16 if cached else PEER_BATCHES
        return lambda: sum(len(next(batches)[0]) for _ in range(count))

    return start


def segmentation(name, inputs, size):
    start = ours(inputs, lambda fl: fl.recipes.segmentation(True, size=size, jitter=JITTER))
    return Race(name, start, {"albumentations": albumentations(inputs, size)})


def cached_cityscapes(fl):
    return [*fl.recipes.cityscapes(True), fl.transforms.CachePixels()]


JOBS = [
    segmentation("segmentation-frames", frames, (512, 1024)),
    segmentation("segmentation-photos", photos, (512, 512)),
    Race(
        "cityscapes",
        ours(frames, lambda fl: fl.recipes.cityscapes(True), 16),
        {"tf.data": tf_cityscapes(cached=False)},
    ),
    Race(
        "cityscapes-cached",
        ours(frames, cached_cityscapes, 16),
        {
            "tf.data": tf_cityscapes(cached=False),
            "tf.data with cache()": tf_cityscapes(cached=True),
        },
    ),
]
