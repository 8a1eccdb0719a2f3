"""A keyed shuffle of any number of samples that needs no table of them."""

from numba import int64

from feedline.jit.bits import leading_zeros
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import pointer
from feedline.order.random import fold

_ROUNDS = 12
_LEAST_HALF_BITS = 4  # a network on fewer bits is visibly uneven


@inlined
def permuted(key: int, position: int, count: int) -> int:
    """Where `position` goes: a Feistel network, applied until the result is below `count`."""
    half = max((65 - leading_zeros(count - 1)) // 2, _LEAST_HALF_BITS)
    mask = (1 << half) - 1
    while True:
        left, right = position >> half, position & mask
        for turn in range(_ROUNDS):
            left, right = right, left + fold(fold(key, turn), right) & mask
        position = left << half | right
        if position < count:
            return position


@entry
def fill_order(
    seed: int, first: int, size: int, count: int, shuffle: int, same_draws: int, out: int
) -> int:
    """Writes `size` indices and then their keys, from place `first` of the epochs end to end."""
    for i in range(size):
        epoch, position = divmod(first + i, count)
        index = permuted(fold(fold(seed, 0), epoch), position, count) if shuffle else position
        key = (
            fold(fold(seed, 2), index) if same_draws else fold(fold(fold(seed, 1), epoch), position)
        )
        pointer(out, int64)[i], pointer(out, int64)[size + i] = index, key
    return 0
