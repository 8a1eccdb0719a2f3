"""The ImageNet job in other loaders, each set up in the fastest way found for it.

Training is a random resized crop to 224 and a flip; evaluation is the short side to 256 and the
centre 224. Both end in normalised float32 batches.
"""

import tarfile
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

BATCH = 100
DRAFT_SIDE = 756  # a quarter of a 12-megapixel photo's, for the peers that decode it reduced
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def torch_loader(files, load, threads, batch=BATCH):
    import torch

    class Files(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, i):
            return load(files[i]), 0

    loader = torch.utils.data.DataLoader(
        Files(), batch, shuffle=True, num_workers=threads, persistent_workers=True
    )
    return lambda: sum(len(images) for images, _ in loader)


def torchvision_pil(files, train, threads, batch=BATCH, reduced=False):
    from PIL import Image
    from torchvision import transforms as T

    head = (
        [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
        if train
        else [T.Resize(256), T.CenterCrop(224)]
    )
    steps = T.Compose([*head, T.ToTensor(), T.Normalize(MEAN, STD)])

    def load(file):
        image = Image.open(file)
        if reduced:
            image.draft("RGB", (DRAFT_SIDE, DRAFT_SIDE))
        return steps(image.convert("RGB"))

    return torch_loader(files, load, threads, batch)


def torchvision_v2(files, train, threads, batch=BATCH, decoders="torchvision.io"):
    import torch
    from torchvision.transforms import v2 as T

    head = (
        [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
        if train
        else [T.Resize(256), T.CenterCrop(224)]
    )
    steps = T.Compose([*head, T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)])
    decode_image = import_module(decoders).decode_image
    return torch_loader(files, lambda f: steps(decode_image(f, mode="RGB")), threads, batch)


def albumentations(files, train, threads, batch=BATCH):
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    head = (
        [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]
        if train
        else [A.SmallestMaxSize(256), A.CenterCrop(224, 224)]
    )
    steps = A.Compose([*head, A.Normalize()])
    return torch_loader(
        files, lambda f: steps(image=cv2.imread(f, cv2.IMREAD_COLOR_RGB))["image"], threads, batch
    )


def tf_data(files, train, threads, batch=BATCH, source=None, jpeg=True):
    """`source` is an endless dataset in place of the files, and what gives an item's JPEG."""
    import tensorflow as tf

    data, read = source or (
        tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat(),
        tf.io.read_file,
    )

    def load(item):
        data = read(item)
        whole = None if jpeg else tf.io.decode_image(data, 3, expand_animations=False)
        shape = tf.image.extract_jpeg_shape(data) if jpeg else tf.shape(whole)
        if train:
            begin, size, _ = tf.image.sample_distorted_bounding_box(
                shape, tf.zeros([1, 0, 4]), min_object_covered=0.0, area_range=(0.08, 1.0),
                max_attempts=10, use_image_if_no_bounding_boxes=True,
            )  # fmt: skip
            window = tf.concat([begin[:2], size[:2]], 0)
        else:
            side = tf.minimum(shape[0], shape[1]) * 224 // 256
            window = tf.stack([(shape[0] - side) // 2, (shape[1] - side) // 2, side, side])
        if jpeg:
            crop = tf.io.decode_and_crop_jpeg(data, window, channels=3)
        else:
            crop = whole[window[0] : window[0] + window[2], window[1] : window[1] + window[3]]
        image = tf.image.resize(crop, [224, 224])
        if train:
            image = tf.image.random_flip_left_right(image)
        return tf.reshape(tf.reshape(image, [224, 672]) * scale + shift, [224, 224, 3]), 0

    scale, shift = np.tile(1 / (255 * STD), 224), np.tile(-MEAN / STD, 224)
    # One iterator for all epochs: ending one stalls for up to a second, which understates tf.data.
    batches = iter(data.map(load, num_parallel_calls=threads).batch(batch).prefetch(2))
    return lambda: sum(len(next(batches)[0]) for _ in range(len(files) // batch))


def dali(files, train, threads, batch=BATCH):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=None)
    def graph():
        data, labels = fn.readers.file(files=files, random_shuffle=True)
        if train:
            images = fn.decoders.image_random_crop(data, random_area=[0.08, 1.0])
            images = fn.resize(images, size=[224, 224])
        else:
            images = fn.resize(fn.decoders.image(data), resize_shorter=256)
        return fn.crop_mirror_normalize(
            images, crop=(224, 224), mean=list(255 * MEAN), std=list(255 * STD),
            mirror=fn.random.coin_flip() if train else 0,
        ), labels  # fmt: skip

    pipe = graph()
    pipe.build()
    return lambda: sum(len(pipe.run()[0]) for _ in range(len(files) // batch))


def spdl(files, train, threads, batch=BATCH, reduced=False):
    import cv2
    import simplejpeg
    from spdl.pipeline import PipelineBuilder

    cv2.setNumThreads(0)
    scale, shift = np.tile(1 / (255 * STD), 224), np.tile(-MEAN / STD, 224)
    rng, least = np.random.default_rng(0), DRAFT_SIDE * reduced

    def window(height, width):
        for _ in range(10 if train else 0):
            area, ratio = height * width * rng.uniform(0.08, 1), np.exp(rng.uniform(-0.288, 0.288))
            h, w = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
            if 0 < h <= height and 0 < w <= width:
                return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
        side = min(height, width) * 224 // 256
        return (height - side) // 2, (width - side) // 2, side, side

    def load(paths):
        images = np.empty((len(paths), 224, 672), np.float32)
        for out, path in zip(images, paths, strict=True):
            image = simplejpeg.decode_jpeg(
                Path(path).read_bytes(), strict=False, min_height=least, min_width=least
            )
            y, x, h, w = window(*image.shape[:2])
            image = cv2.resize(image[y : y + h, x : x + w], (224, 224))
            if train and rng.random() < 0.5:
                image = cv2.flip(image, 1)
            np.multiply(image.reshape(224, 672), scale, out=out)
            out += shift
        return images

    def epoch():
        builder = PipelineBuilder().add_source(files).aggregate(batch)
        pipe = builder.pipe(load, concurrency=threads).add_sink(2).build(num_threads=threads)
        with pipe.auto_stop():
            return sum(len(images) for images in pipe)

    return epoch


def turboloader(files, train, threads, batch=BATCH):
    """It reads only tars. It has no fast centre crop, so in evaluation it only resizes."""
    import turboloader

    with tempfile.NamedTemporaryFile(suffix=".tar") as packed:
        with tarfile.open(packed.name, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
            for number, file in enumerate(files):
                tar.add(file, f"{number}.jpg")
        loader = turboloader.DataLoader(
            packed.name, batch, threads, shuffle=train, transform=turboloader.ImageNetNormalize(),
            image_size=224, output_format="pytorch", train_aug=train,
        )  # fmt: skip
    return lambda: sum(len(images) for images, _ in loader)


PEERS = {
    "tf.data": tf_data,
    "TurboLoader": turboloader,
    "SPDL": spdl,
    "DALI (CPU)": dali,
    "torchvision v2": torchvision_v2,
    "torchcodec": partial(torchvision_v2, decoders="torchcodec.decoders"),
    "Albumentations": albumentations,
    "torchvision with Pillow": torchvision_pil,
}
ANY_FORMAT = {name: peer for name, peer in PEERS.items() if peer not in (spdl, turboloader)}
ANY_FORMAT["tf.data"] = partial(tf_data, jpeg=False)
REDUCING = {
    "SPDL": partial(spdl, reduced=True),
    "torchvision with Pillow": partial(torchvision_pil, reduced=True),
}


def imagenet_peers(train, inputs=None, batch=BATCH, threads=None, least=3000, peers=PEERS):
    """Contestants on the folder `inputs(setup)`, repeated to an epoch of about `least` files."""

    def contestant(peer):
        def start(setup):
            files = [str(path) for path in setup.files(inputs and inputs(setup))]
            files *= max(1, least // len(files))
            return peer(files, train, threads or setup.threads, batch)

        return start

    return {name: contestant(peer) for name, peer in peers.items()}
