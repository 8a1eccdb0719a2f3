"""Steps as pipelines, and an engine that leaves the user's seek index alone."""

from typing import Any

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.engine.engine import Engine
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import as_steps


def built(steps: Any) -> Builder:
    builder = Builder()
    builder.extend(as_steps(steps))
    return builder


def viewing_engine(dataset: Dataset, steps: Any, dtype: str, **options: Any) -> Engine:
    """For a few samples, as [N, H, W, C]. Opening a large set's index would take longer."""
    return Engine(dataset, steps, dtype=dtype, layout="HWC", index_cache=False, **options)


def spread_over(dataset: Dataset, count: int, seed: int) -> np.ndarray:
    """Up to `count` different indices, in a time that does not depend on the dataset's size."""
    generator = np.random.default_rng(arguments.count("seed", seed, 0))
    count = min(arguments.count("the number of samples", count), len(dataset))
    return generator.choice(len(dataset), count, replace=False)


def random_keys(shape: int | tuple[int, ...], seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 1]).integers(1 << 63, size=shape)
