"""The kernels of a store of byte strings: a lock-free hash table over append-only segments.

The table is only a hint. Each value is stored after a seal, a checksum that ties it to its key. It
is copied out and checked at every use, so a damaged table or file cannot give a wrong value.
"""

import numpy as np
from numba import int64

from feedline.jit import libc
from feedline.jit.bits import shift_right
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import (
    Record,
    address,
    compare_swap,
    copy,
    fetch_add,
    load,
    record,
    stack_bytes,
    store,
)
from feedline.order.random import fold
from feedline.storage.checksum import checksum

SEGMENTS = 64  # files; the number after the last stands for the arena in memory
ALIGNMENT = 16
MAX_SEGMENT_BYTES = ALIGNMENT << 32
MAX_VALUE_BYTES = (1 << 24) - 1
_SEAL = 8

# A slot of the table, and a row of a segment's list, is two int64s: a key, which is never 0, and a
# place, which is 7 bits of segment, 32 of offset in units of `ALIGNMENT`, and 24 of length.
SLOT_BYTES = 16

TABLE = np.dtype([("filled", "i8"), ("slots", "i8"), ("size", "i8")], align=True)

STORE = np.dtype(
    [
        ("fetch", "i8"),  # the addresses of the entry points
        ("keep", "i8"),
        ("salt", "i8"),
        ("table", "i8"),
        ("refused", "i8"),  # values that found the table full
        ("files", "i8", SEGMENTS),  # descriptors, or -1
        ("segment", "i8"),  # the one that this process appends to
        ("list_file", "i8"),
        ("file_used", "i8"),
        ("file_room", "i8"),  # 0 without a segment to append to
        ("arena", "i8"),
        ("arena_used", "i8"),
        ("arena_room", "i8"),
    ],
    align=True,
)


@inlined
def _slot(table: Record, key: int, claim: bool) -> int:
    """The address of the key's slot, or 0. The table is never full, so the search ends."""
    at = shift_right(shift_right(key, 32) * table.size, 32)
    while True:
        slot = table.slots + SLOT_BYTES * at
        found = load(slot, int64)
        if found == 0:
            if not claim or table.filled * 8 >= table.size * 7:
                return 0
            found = compare_swap(slot, 0, key)
            if found == 0:
                fetch_add(address(table), 1)  # `filled` comes first
                return slot
        if found == key:
            return slot
        at = at + 1 if at + 1 < table.size else 0


@entry
def learn(table_at: int, rows: int, count: int) -> int:
    """Enters rows of keys and places into the table. A later row replaces an earlier one."""
    table = record(table_at, TABLE, 0)
    for row in range(rows, rows + SLOT_BYTES * count, SLOT_BYTES):
        key = load(row, int64)
        slot = _slot(table, key, True) if key else 0
        if slot:
            store(slot + 8, load(row + 8, int64))
    return 0


@inlined
def _parts(seal: int, value: int, length: int) -> int:
    """Writes two `iovec`s after the seal, for the seal and the value, and returns their address."""
    store(seal + 8, seal)
    store(seal + 16, int64(_SEAL))
    store(seal + 24, value)
    store(seal + 32, length)
    return seal + 8


@entry
def fetch(store_at: int, name: int, size: int, out: int, capacity: int) -> int:
    """Copies a value to `out[:capacity]`; returns its length, or 0."""
    state, seal = record(store_at, STORE, 0), stack_bytes(40)
    key = fold(name, size) | 1
    slot = _slot(record(state.table, TABLE, 0), key, False)
    place = load(slot + 8, int64) if slot else 0
    segment, length = shift_right(place, 56), place & MAX_VALUE_BYTES
    offset = (place >> 24 & 0xFFFFFFFF) * ALIGNMENT
    if not 0 < length <= capacity:
        return 0
    if segment < SEGMENTS and libc.AVAILABLE:
        parts = _parts(seal, out, length)
        if libc.preadv(state.files[segment], parts, 2, offset) != _SEAL + length:
            return 0
    elif offset + _SEAL + length <= state.arena_room:
        copy(seal, state.arena + offset, _SEAL)
        copy(out, state.arena + offset + _SEAL, length)
    else:
        return 0
    return length if load(seal, int64) == _seal(state, name, size, out, length) else 0


@inlined
def _seal(state: Record, name: int, size: int, value: int, length: int) -> int:
    return fold(fold(checksum(value, length) ^ state.salt, name), size)


@inlined
def _place(segment: int, offset: int, length: int) -> int:
    return segment << 56 | offset // ALIGNMENT << 24 | length


_FILE_USED, _ARENA_USED, _REFUSED = (
    STORE.fields[name][1]  # type: ignore[index]
    for name in ("file_used", "arena_used", "refused")
)


@inlined
def reserve(store_at: int, size: int) -> int:
    """The address of this many bytes of the arena, which stay where they are; or 0."""
    state, padded = record(store_at, STORE, 0), size + ALIGNMENT - 1 & -ALIGNMENT
    offset = fetch_add(store_at + _ARENA_USED, padded)
    return state.arena + offset if offset + padded <= state.arena_room else 0


@entry
def keep(store_at: int, name: int, size: int, value: int, length: int) -> int:
    """Appends a value to this process's segment, or else to the arena; returns whether it did."""
    state, seal = record(store_at, STORE, 0), stack_bytes(40)
    if not 0 < length <= MAX_VALUE_BYTES:
        return 0
    key = fold(name, size) | 1
    slot = _slot(record(state.table, TABLE, 0), key, True)
    if slot == 0:
        fetch_add(store_at + _REFUSED, 1)
        return 0
    store(seal, _seal(state, name, size, value, length))
    padded = _SEAL + length + ALIGNMENT - 1 & -ALIGNMENT
    if libc.AVAILABLE:
        offset = fetch_add(store_at + _FILE_USED, padded)
        if offset + padded <= state.file_room:
            parts = _parts(seal, value, length)
            if libc.pwritev(state.files[state.segment], parts, 2, offset) == _SEAL + length:
                store(slot + 8, _place(state.segment, offset, length))
                libc.write(state.list_file, slot, SLOT_BYTES)
                return 1
            state.file_room = 0  # the disk is full
    at = reserve(store_at, padded)
    if at == 0:
        return 0
    copy(at, seal, _SEAL)
    copy(at + _SEAL, value, length)
    store(slot + 8, _place(SEGMENTS, at - state.arena, length))
    return 1
