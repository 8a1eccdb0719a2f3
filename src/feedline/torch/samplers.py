"""How far a sampler can be asked ahead of time, with no change that anyone sees.

One of a script's own may count what it has given, heed the loop, or share a generator with it.
"""

import math
from typing import Any

import numpy as np
import torch

from feedline.torch.introspection import full_name, has_method

_LIBRARIES = (
    "torch.utils.data.",
    "timm.data.distributed_sampler.",
    "lightning.",
    "pytorch_lightning.",
)
_LISTS = list, tuple, range, np.ndarray, torch.Tensor


def settled_batches(batch_sampler: Any) -> float:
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
