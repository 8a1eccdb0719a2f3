"""Short ways to run steps on images, and Pillow's side of the comparison."""

import io

import numpy as np
from PIL import Image

import feedline as fl
from feedline.plan.operations import WINDOWED
from feedline.plan.pipeline import Builder, Pipeline
from feedline.transforms.base import as_steps


def through(image, steps, **options):
    """One image (an array, or encoded bytes) after the steps, as [H, W, C]."""
    options = {"layout": "HWC", "threads": 1} | options
    (batch,) = fl.Loader(fl.open([image]), steps, 1, **options)
    return batch["image"][0]


def pipeline_of(steps):
    builder = Builder()
    builder.extend(as_steps(steps))
    return Pipeline(builder)


def first_window(pipeline, height, width, key):
    """The plan's first operation, which holds its crop and its flips."""
    return pipeline.draw(0, height, width, key)[1].view(WINDOWED)[0]


def opened(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def resized(image, size, filter=Image.Resampling.BILINEAR):
    """Width and then height: Pillow 12's result, whichever Pillow is installed."""
    return image.resize((size[0], image.height), filter).resize(size, filter)


def joined(batches, field="image"):
    return np.concatenate([np.asarray(batch[field]) for batch in batches])
