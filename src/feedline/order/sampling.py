"""Which sample, with which draws, stands at each place of the epochs laid end to end.

Saved loader states rely on these results never changing.
"""

import numpy as np
from numba import float64, int64

from feedline.jit.bits import leading_zeros
from feedline.jit.kernel import brief_entry, inlined
from feedline.jit.memory import pointer
from feedline.order.random import fold, uniform

_SHUFFLING, _DRAWS, _SAME_DRAWS = range(3)  # the streams under a seed
_ROUNDS = 12  # of the shuffle's Feistel network
_LEAST_HALF_BITS = 4  # a network on fewer bits is visibly uneven


class Order:
    """The order of `count` samples, of which any place costs the same to look up.

    A shuffled epoch is a permutation, or `count` independent draws in proportion to `weights`. With
    `repeats`, each draw fills that many places and the epoch ends early, at the same length.
    """

    def __init__(
        self,
        count: int,
        shuffle: bool = False,
        *,
        weights: np.ndarray | None = None,
        repeats: int = 1,
        same_draws: bool = False,
    ) -> None:
        self.count, self.shuffle, self.repeats = count, shuffle, repeats
        self.same_draws = same_draws
        self._totals = 0 if weights is None or not shuffle else np.cumsum(weights, dtype=np.float64)

    def at(self, seed: int, epoch: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index and the key at each place, counted from the start of `epoch`."""
        indices, keys = np.array(places, np.int64), np.empty(len(places), np.int64)
        settings = self.count, self.shuffle, self._totals, self.repeats, self.same_draws
        _look_up(seed, epoch, indices, keys, len(keys), *settings)
        return indices, keys

    def keys_of(self, seed: int, epoch: int, places: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The keys where another order has put these indices. This one must not be shuffled."""
        return self.at(seed, epoch, indices if self.same_draws else places)[1]


@inlined
def permuted(key: int, position: int, count: int) -> int:
    """Where a keyed shuffle of `count` samples puts `position`. It needs no table of them.

    A Feistel network is applied until the result is below `count`.
    """
    half = max((65 - leading_zeros(count - 1)) // 2, _LEAST_HALF_BITS)
    mask = (1 << half) - 1
    while True:
        left, right = position >> half, position & mask
        for number in range(_ROUNDS):
            left, right = right, left + fold(fold(key, number), right) & mask
        position = left << half | right
        if position < count:
            return position


@inlined
def _first_above(totals: int, count: int, share: float) -> int:
    """The index of the first running total above that share of the last one.

    A sample whose weight is zero is never chosen.
    """
    low, high = 0, count - 1
    target = share * pointer(totals, float64)[high]
    while low < high:
        middle = (low + high) >> 1
        if pointer(totals, float64)[middle] > target:
            high = middle
        else:
            low = middle + 1
    return low


@brief_entry
def _look_up(
    seed: int,
    first_epoch: int,
    places: int,
    keys: int,
    size: int,
    count: int,
    shuffle: int,
    totals: int,
    repeats: int,
    same_draws: int,
) -> int:
    """Replaces `size` places with their indices, and writes as many keys."""
    for i in range(size):
        later, position = divmod(pointer(places, int64)[i], count)
        epoch = first_epoch + later
        index, copy = divmod(position, repeats)
        shuffling = fold(fold(seed, _SHUFFLING), epoch)
        if totals:
            index = _first_above(totals, count, uniform(shuffling, index))
        elif shuffle:
            index = permuted(shuffling, index, count)
        if same_draws:
            key = fold(fold(fold(seed, _SAME_DRAWS), copy), index)
        else:
            key = fold(fold(fold(seed, _DRAWS), epoch), position)
        pointer(places, int64)[i], pointer(keys, int64)[i] = index, key
    return 0
