"""A keyed shuffle of any number of samples that needs no table of them.

Saved loader states rely on it never changing.
"""

from feedline.jit.bits import leading_zeros
from feedline.jit.kernel import inlined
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
