"""Finds how far a sampler can be asked ahead of time without anyone seeing a difference.

A script's own sampler may count what it has given, react to the training loop, or share a random
generator with it.
"""

import math

import numpy as np
import torch
from torch.utils.data import BatchSampler

from feedline.torch.introspection import full_name, has_method

_LIBRARIES = (
    "torch.utils.data.",
    "timm.data.distributed_sampler.",
    "lightning.",
    "pytorch_lightning.",
)
_LISTS = list, tuple, range, np.ndarray, torch.Tensor


def settled_batches(batch_sampler: BatchSampler) -> float:
    """How many of a pass's batches are settled once the first has been asked for."""
    sampler = batch_sampler
    while sampler is not None:
        method = getattr(type(sampler), "__iter__", None)
        if any(method is kind.__iter__ for kind in _LISTS):
            break
        if not full_name(method).startswith(_LIBRARIES):
            return 0
        shuffles = has_method(sampler, "__iter__", "torch.utils.data.sampler.RandomSampler")
        if shuffles and sampler.generator is not None:  # which it draws from again at the end
            once = not sampler.replacement and sampler.num_samples <= len(sampler.data_source)
            return max(len(batch_sampler) - 1, 1) if once else 0
        sampler = getattr(sampler, "sampler", None)
    return math.inf
