"""Counter-based randomness: a draw is a pure function of a key, which is any int64.

Saved loader states rely on these functions never changing.
"""

import math

from feedline.jit.bits import shift_right
from feedline.jit.kernel import inlined

# SplitMix64's constants, as signed integers.
GAMMA, FIRST, SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


@inlined
def scramble(value: int) -> int:
    """SplitMix64's finaliser."""
    value = (value ^ shift_right(value, 30)) * FIRST
    value = (value ^ shift_right(value, 27)) * SECOND
    return value ^ shift_right(value, 31)


@inlined
def fold(key: int, number: int) -> int:
    """The key that `number` selects under `key`."""
    return scramble(key ^ scramble((number + 1) * GAMMA))


@inlined
def uniform(key: int, draw: int) -> float:
    """The key's draw number `draw`, in [0, 1)."""
    return shift_right(fold(key, draw), 11) * (1.0 / (1 << 53))


@inlined
def between(key: int, draw: int, low: float, high: float) -> float:
    """A draw in [low, high)."""
    return low + (high - low) * uniform(key, draw)


@inlined
def below(key: int, draw: int, count: int) -> int:
    """An integer in [0, count)."""
    return int(uniform(key, draw) * count)


@inlined
def normal(key: int, draw: int) -> float:
    """A draw from the standard normal distribution."""
    pair = fold(key, draw)
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(pair, 0)))
    return radius * math.cos(2.0 * math.pi * uniform(pair, 1))
