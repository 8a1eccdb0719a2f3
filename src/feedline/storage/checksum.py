"""A 64-bit checksum that runs at the speed of memory. It tells files apart; it is no signature."""

import hashlib

import numpy as np
from numba import int64, uint64

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import address, copy, fill, load, stack_bytes, store
from feedline.jit.vector import Vec, shuffle
from feedline.order.random import scramble

_STRIPE = 64  # bytes, at every vector width, so that the value is the same on every machine
_BLOCK = 1024
_Lanes = Vec(uint64, _STRIPE // 8)
_KEYS = np.frombuffer(hashlib.shake_128(b"feedline").digest(_BLOCK + _STRIPE), np.uint8)
_ODD = 0x9E3779B1
_neighbours = shuffle(lambda count, size: [i ^ 1 for i in range(count)])


@inlined
def _absorb(state: Vec, data: int, key: int) -> Vec:
    """The NH hash's product. The plain words are added too, since a factor may be zero."""
    words = load(data, _Lanes)
    keyed = words ^ load(key, _Lanes)
    return state + (keyed & 0xFFFFFFFF) * (keyed >> 32) + _neighbours(words, words)


@kernel
def checksum(data: int, size: int) -> int:
    """Of `data[:size]`, which is all that it reads."""
    keys, spare = address(_KEYS), stack_bytes(_STRIPE)
    state = load(keys + _BLOCK, _Lanes)
    at, end = data, data + size
    while end - at >= _BLOCK:
        for offset in range(0, _BLOCK, _STRIPE):
            state = _absorb(state, at + offset, keys + offset)
        state = (state ^ (state >> 47)) * _ODD  # so that the order of blocks matters
        at += _BLOCK
    while end - at >= _STRIPE:
        state = _absorb(state, at, keys)
        at += _STRIPE
        keys += _STRIPE
    fill(spare, 0, _STRIPE)
    copy(spare, at, end - at)
    store(spare, _absorb(state, spare, keys))
    result = size
    for offset in range(0, _STRIPE, 8):
        result = scramble(result) ^ load(spare + offset, int64)
    return scramble(result)
