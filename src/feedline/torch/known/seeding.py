"""Random numbers for work that our threads do in place of PyTorch's worker processes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from feedline.distributed import ranks
from feedline.errors import ConfigError


def keys_from(generator: np.random.Generator, count: int) -> np.ndarray:
    return generator.bit_generator.random_raw(count).view(np.int64)


def own_rank(sampler: object = None) -> int:
    """This process's rank, which is mixed into seeds because ranks often share theirs."""
    if isinstance(rank := getattr(sampler, "rank", None), int):
        return rank
    with suppress(ConfigError):
        return ranks.resolve("auto").rank
    return 0


@contextmanager
def as_in_a_worker(seed: int) -> Iterator[None]:
    """Seeds the global generators for a while, and leaves them as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
