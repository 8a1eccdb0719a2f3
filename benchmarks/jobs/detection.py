"""Boxes and instance masks on COCO's photos, against Ultralytics and torchvision v2."""

import itertools
import os
import shutil
import sys

import numpy as np

from benchmarks.harness import Race, epochs_of
from benchmarks.peers import MEAN, STD

BATCH, SIZE = 16, 640
CLASSES = 91  # the polygons are labelled with COCO's raw ids
IMAGES = 1024  # Ultralytics keeps its last 8 x BATCH images, so it must have far more than that
SHORT_SIDES, LONGEST = list(range(480, 801, 32)), 1333


def _copies(task):
    """Copies of the labelled photos. A comment in each gives it a seek index of its own."""

    def make(setup, root):
        photos = {path.stem: path for path in setup.files(setup.coco_photos() / "images")}
        labels = sorted(path for path in (setup.coco / task).rglob("*.txt") if path.stem in photos)
        (root / "images").mkdir()
        (root / "labels").mkdir()
        for i, label in zip(range(IMAGES), itertools.cycle(labels)):
            data = photos[label.stem].read_bytes()
            comment = b"\xff\xfe\x00\x04" + i.to_bytes(2)
            (root / "images" / f"{i:04}.jpg").write_bytes(data[:2] + comment + data[2:])
            shutil.copy(label, root / "labels" / f"{i:04}.txt")
        (root / "data.yaml").write_text(f"train: images\nval: images\nnc: {CLASSES}\n")

    return lambda setup: setup.made(f"coco-{task}", lambda root: make(setup, root))


boxes, polygons = _copies("object_detection"), _copies("instance_segmentation")


def ours(inputs, steps, shuffle=True):
    def start(setup):
        import feedline as fl

        masks = {"instances": True} if inputs is polygons else {}
        data = fl.open(inputs(setup) / "data.yaml", split="train", **masks)
        return epochs_of(fl.Loader(data, steps(fl), BATCH, shuffle, threads=setup.threads))

    return start


def yolo_steps(train):
    """They end in Ultralytics' own form of batch."""
    return lambda fl: [
        *fl.recipes.yolo(train, SIZE, rect=not train),
        fl.transforms.ConvertBoundingBoxFormat("CXCYWH", normalize=True),
        fl.transforms.FlattenObjects(),
    ]


def multiscale_steps(fl):
    T = fl.transforms
    resize = T.RandomShortestSize(SHORT_SIDES, LONGEST)
    rest = T.SanitizeBoundingBoxes(), T.Normalize(MEAN, STD), T.PadBatch()
    return [T.RandomHorizontalFlip(), resize, *rest]


def endless_loader(setup, data, collate, batches, shuffle=True):
    """So many batches of a stream count as an epoch, and its workers never stall at an end."""
    import torch

    order = np.random.default_rng(0).permutation(len(data)) if shuffle else np.arange(len(data))
    options = {"sampler": itertools.cycle(order.tolist()), "num_workers": setup.threads}
    stream = iter(torch.utils.data.DataLoader(data, BATCH, collate_fn=collate, **options))
    return lambda: sum(len(next(stream)["img"]) for _ in range(batches))


def ultralytics_dataset(setup, inputs, mode, cache=False):
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")  # no analytics, no downloads
    os.environ["YOLO_CONFIG_DIR"] = str(setup.work)
    sys.modules["albumentations"] = None  # It would add rare steps of its own.
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    task = "segment" if inputs is polygons else "detect"
    settings = get_cfg(overrides={"imgsz": SIZE, "cache": cache, "task": task})
    about = {"names": {i: str(i) for i in range(CLASSES)}, "nc": CLASSES, "channels": 3}
    images = str(inputs(setup) / "images")
    return build_yolo_dataset(settings, images, BATCH, about, mode, rect=mode == "val")


def ultralytics(inputs, mode, cache=False):
    def start(setup):
        data = ultralytics_dataset(setup, inputs, mode, cache)
        # Evaluation sorts the images by shape, so only a whole pass is typical.
        batches = 24 if mode == "train" else IMAGES // BATCH
        return endless_loader(setup, data, data.collate_fn, batches, shuffle=mode == "train")

    return start


class TorchvisionSamples:
    """What torchvision's references make of a sample. As there, pycocotools draws the masks."""

    def __init__(self, setup, inputs, transform):
        root, self.transform, self.has_masks = inputs(setup), transform, inputs is polygons
        self.files = setup.files(root / "images")
        texts = [(root / "labels" / f"{path.stem}.txt").read_text() for path in self.files]
        self.rows = [[np.float32(row.split()) for row in text.splitlines()] for text in texts]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        import torch
        from PIL import Image
        from torchvision import tv_tensors

        image = Image.open(self.files[i]).convert("RGB")
        shape = image.size[::-1]
        points = [row[1:].reshape(-1, 2) * image.size for row in self.rows[i]]
        target = {"labels": torch.tensor([int(row[0]) for row in self.rows[i]], dtype=torch.int64)}
        if self.has_masks:
            from pycocotools import mask

            corners = [(*outline.min(0), *outline.max(0)) for outline in points]
            outlines, drawn = [p.ravel().tolist() for p in points], np.zeros((*shape, 0), np.uint8)
            if outlines:
                drawn = mask.decode(mask.frPyObjects(outlines, *shape))
            target["masks"] = tv_tensors.Mask(np.ascontiguousarray(drawn.transpose(2, 0, 1)))
        else:
            corners = [(*(centre - size / 2), *(centre + size / 2)) for centre, size in points]
        corners = np.float32(corners).reshape(-1, 4).clip(0, np.float32(image.size * 2))
        target["boxes"] = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=shape)
        return self.transform(image, target)


def padded(samples):
    import torch

    height, width = (max(image.shape[axis] for image, _ in samples) for axis in (1, 2))
    batch = torch.zeros(len(samples), 3, height, width)
    for row, (image, _) in zip(batch, samples, strict=True):
        row[:, : image.shape[1], : image.shape[2]] = image
    return {"img": batch, "targets": [target for _, target in samples]}


def torchvision_steps(name):
    import torch
    from torchvision.transforms import v2

    flip = v2.RandomHorizontalFlip()
    floats = [v2.SanitizeBoundingBoxes(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    if name == "rt_detr":
        crop = v2.RandomZoomOut(0), v2.RandomApply([v2.RandomIoUCrop()], 0.8)
        steps = v2.RandomPhotometricDistort(), *crop, v2.SanitizeBoundingBoxes(), flip
        return v2.Compose([*steps, v2.Resize((SIZE, SIZE)), *floats])
    if name == "ssd":
        crop = v2.RandomZoomOut((123, 117, 104)), v2.RandomIoUCrop()
        return v2.Compose([v2.RandomPhotometricDistort(), *crop, flip, *floats])
    resize = v2.RandomShortestSize(SHORT_SIDES, LONGEST)
    return v2.Compose([flip, resize, *floats, v2.Normalize(MEAN, STD)])


def listed(samples):
    return {"img": [image for image, _ in samples], "objects": [found for _, found in samples]}


def torchvision(inputs, name, collate=padded):
    def start(setup):
        samples = TorchvisionSamples(setup, inputs, torchvision_steps(name))
        return endless_loader(setup, samples, collate, 10)

    return start


JOBS = [
    Race(
        "detection-yolo-train",
        ours(boxes, yolo_steps(True)),
        {
            "Ultralytics": ultralytics(boxes, "train"),
            'Ultralytics, cache="ram"': ultralytics(boxes, "train", "ram"),
        },
    ),
    Race(
        "detection-yolo-eval",
        ours(boxes, yolo_steps(False), shuffle=False),
        {"Ultralytics": ultralytics(boxes, "val")},
    ),
    Race(
        "detection-rt-detr",
        ours(boxes, lambda fl: fl.recipes.rt_detr(True, SIZE)),
        {"torchvision v2": torchvision(boxes, "rt_detr")},
    ),
    Race(
        "detection-multiscale",
        ours(boxes, multiscale_steps),
        {"torchvision v2": torchvision(boxes, "multiscale")},
    ),
    Race(
        "detection-ssd",
        ours(boxes, lambda fl: fl.recipes.detection(True, "ssd")),
        {"torchvision v2": torchvision(boxes, "ssd", listed)},
    ),
    Race(
        "detection-yolo-masks",
        ours(polygons, yolo_steps(True)),
        {"Ultralytics": ultralytics(polygons, "train")},
    ),
    Race(
        "detection-multiscale-masks",
        ours(polygons, multiscale_steps),
        {"torchvision v2": torchvision(polygons, "multiscale")},
    ),
]
