"""Picks the samples that stand for a whole dataset in a check or a report."""

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.transforms import arguments


def spread_over(dataset: Dataset, count: int, seed: int) -> np.ndarray:
    """Up to `count` different indices, in a time that does not depend on the dataset's size."""
    generator = np.random.default_rng(arguments.count("seed", seed, 0))
    count = min(arguments.count("the number of samples", count), len(dataset))
    return generator.choice(len(dataset), count, replace=False)
