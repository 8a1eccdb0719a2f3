"""Batches whose shape follows the images: buckets, patches, and the sizes that they need."""

import itertools
import math
import os
import random
import tempfile
import time

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import Measure, Race, epochs_of, resident_megabytes
from benchmarks.inputs import mosaic

BATCH, CAMERA_FILES = 4, 96
PEER_CAMERA_FILES = 36  # count as an epoch of a peer
# Widths and heights of 2 to 12 megapixels, as cameras and phones give them.
CAMERAS = [(1920, 1080), (2048, 1536), (2400, 2400), (3000, 2000), (3840, 2160), (4032, 3024)]


def cameras(setup):
    """A third of them are tall."""

    def make(folder):
        photos = itertools.cycle(setup.files())
        for number, size in zip(range(CAMERA_FILES), itertools.cycle(CAMERAS)):
            is_tall = number // len(CAMERAS) % 3 == 0
            image = mosaic(size[::-1] if is_tall else size, photos)
            image.save(folder / f"{number:03}.jpg", quality=92)

    return setup.made("cameras", make)


def photos(setup):
    return setup.photos


def ours(inputs, steps, batch_size):
    def start(setup):
        import feedline as fl

        data = fl.open(setup.files(inputs(setup)))
        return epochs_of(fl.Loader(data, steps(fl), batch_size, True, threads=setup.threads))

    return start


def endless(setup, samples, batches, images, collate=None):
    """So many images of a stream count as an epoch, and its workers never stall at an end."""
    import torch

    options = {"num_workers": setup.threads, "collate_fn": collate}
    loader = torch.utils.data.DataLoader(samples, batch_sampler=itertools.cycle(batches), **options)
    stream, sizes = iter(loader), itertools.cycle(map(len, batches))

    def epoch():
        done = 0
        while done < images:
            next(stream)
            done += next(sizes)
        return done

    return epoch


class Bucketed:
    """Each file with its bucket as (height, width), and a function that prepares it."""

    def __init__(self, files, prepare):
        self.files, self.prepare = files, prepare

    def __getitem__(self, item):
        index, bucket = item
        return self.prepare(self.files[index], bucket)


def covering(size, bucket):
    scale = max(bucket[0] / size[1], bucket[1] / size[0])
    return round(size[1] * scale), round(size[0] * scale)


def as_diffusers(path, bucket):
    from torchvision import transforms
    from torchvision.transforms import functional

    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    image = functional.resize(image, covering(image.size, bucket), Image.Resampling.LANCZOS)
    image = functional.crop(image, *transforms.RandomCrop.get_params(image, bucket))
    return functional.normalize(functional.to_tensor(image), [0.5], [0.5])


def as_kohya(path, bucket):
    import cv2
    from torchvision.transforms import functional

    cv2.setNumThreads(1)
    image = Image.open(path)
    height, width = covering(image.size, bucket)
    pixels = cv2.resize(np.array(image), (width, height), interpolation=cv2.INTER_AREA)
    top, left = random.randint(0, height - bucket[0]), random.randint(0, width - bucket[1])
    window = pixels[top : top + bucket[0], left : left + bucket[1]]
    return functional.normalize(functional.to_tensor(window), [0.5], [0.5])


def bucket_peer(prepare, size):
    def start(setup):
        import feedline as fl

        # The peer gets the same batches as we do, in the same shapes.
        files = setup.files(cameras(setup))
        with fl.Loader(fl.open(files), fl.recipes.diffusion(True, size), BATCH, True) as loader:
            batches = [[(i, b["image"].shape[2:]) for i in b["index"].tolist()] for b in loader]
        return endless(setup, Bucketed(files, prepare), batches, PEER_CAMERA_FILES)

    return start


def processor_of(name, backend=""):
    import transformers

    return getattr(transformers, f"{name}ImageProcessor{backend}")()


class Opened:
    def __init__(self, files):
        self.files = files

    def __getitem__(self, index):
        return ImageOps.exif_transpose(Image.open(self.files[index])).convert("RGB")


def patch_peer(inputs, name, backend, batch_size, images):
    def start(setup):
        files, processor = setup.files(inputs(setup)), processor_of(name, backend)
        order = np.random.default_rng(0).permutation(len(files))
        batches = [part.tolist() for part in np.array_split(order, len(files) // batch_size)]

        def collate(opened):
            return dict(processor(images=opened, return_tensors="pt"))

        return endless(setup, Opened(files), batches, images, collate)

    return start


def bucket_race(size):
    peers = {"diffusers": bucket_peer(as_diffusers, size), "kohya": bucket_peer(as_kohya, size)}
    return Race(
        f"buckets-{size}", ours(cameras, lambda fl: fl.recipes.diffusion(True, size), BATCH), peers
    )


def patch_race(name, inputs, batch_size, images):
    backends = {"processor": "", "processor-pillow": "Pil"}
    return Race(
        f"patches-{name.lower()}-{inputs.__name__}",
        ours(inputs, lambda fl: fl.recipes.for_model(processor_of(name)), batch_size),
        {who: patch_peer(inputs, name, own, batch_size, images) for who, own in backends.items()},
    )


def million_sizes(setup):
    """The files are links to the photos, so their headers are in the page cache."""
    import feedline as fl

    def make(folder):
        files = setup.files()
        for part in range(math.ceil(10**6 / len(files))):
            (folder / str(part)).mkdir()
            for number, path in enumerate(files):
                os.link(path, folder / str(part) / f"{number}.jpg")
        time.sleep(4)  # The cache does not trust a file that has only just changed.

    data, rates = fl.open(setup.made("million-links", make)), []
    with tempfile.TemporaryDirectory() as cache:
        fl.image_sizes(data[:1], cache=cache)  # This compiles the kernels.
        for _ in range(2):
            start = time.perf_counter()
            sizes = fl.image_sizes(data, cache=cache)
            rates.append(len(sizes) / (time.perf_counter() - start))
        stored = sum(entry.stat().st_size for entry in os.scandir(f"{cache}/listings"))
    return (
        f"{rates[0]:,.0f} a second at first, and {rates[1]:,.0f} from the cache; "
        f"{sizes.nbytes / len(sizes):.2f} bytes each, and {stored / len(sizes):.2f} on disk"
    )


def memory(steps, batch_size):
    def run(setup):
        import feedline as fl

        loader = fl.Loader(
            fl.open(setup.files()), steps(fl), batch_size, True, threads=setup.threads
        )
        shapes, sizes = set(), []
        for _ in range(24):
            shapes |= {batch["image"].shape for batch in loader}
            sizes.append(f"{resident_megabytes():,.0f}")
        return f"{len(shapes)} shapes; megabytes after each epoch: {' '.join(sizes)}"

    return run


def qwen_steps(fl):
    return [fl.transforms.SmartResize(), fl.transforms.FlattenPatches()]


JOBS = [
    bucket_race(512),
    bucket_race(1024),
    patch_race("Siglip2", photos, 32, 256),
    patch_race("Siglip2", cameras, 8, PEER_CAMERA_FILES),
    patch_race("Qwen2VL", photos, 8, 256),
    patch_race("Qwen2VL", cameras, 4, PEER_CAMERA_FILES),
    Measure("sizes-million", million_sizes),
    Measure("buckets-memory", memory(lambda fl: fl.recipes.diffusion(True, 1024), 8)),
    Measure("patches-memory", memory(qwen_steps, 8)),
]
