"""Tiny loaders, and their batches in a form that compares."""

import hashlib

import numpy as np

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise

AUGMENTING = [T.RandomResizedCrop(8), T.RandomHorizontalFlip()]


def tiny_dataset(count, bad=()):
    """Files in memory, labelled by their index. Those in `bad` are no images."""
    files = [b"junk" if i in bad else encoded(noise(20, 24, seed=i), "PNG") for i in range(count)]
    return fl.open(files, label=np.arange(count))


def rows(batch):
    """The index and a hash of the pixels of each valid row."""
    valid = batch.get("valid", [True] * len(batch["index"]))
    return [
        (int(index), hashlib.sha256(np.asarray(image).tobytes()).hexdigest()[:12])
        for index, image, counts in zip(batch["index"], batch["image"], valid, strict=True)
        if counts
    ]


def steps_of(batches):
    return [rows(batch) for batch in batches]


def flat(steps):
    return [row for step in steps for row in step]


def dealt_back(ranks):
    """The global steps, in their own order, from each rank's steps."""
    return [
        [own[i] for i in range(max(map(len, step))) for own in step if i < len(own)]
        for step in zip(*ranks, strict=True)
    ]
