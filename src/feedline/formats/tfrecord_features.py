"""The features of whole records in memory, as Python values."""

from collections.abc import Sequence

import numpy as np
from numba import int64

from feedline.formats import example
from feedline.formats.example import FEATURE, find_features, read_values
from feedline.formats.tfrecord import FOOTER, HEADER, is_intact
from feedline.formats.window import NO_FILE, WINDOW
from feedline.jit.kernel import address_of, entry
from feedline.jit.memory import load, record, stack_bytes, store
from feedline.storage.copies import Bytes

DAMAGED = "the record is damaged: its CRC does not match"
NOT_EXAMPLE = "the record is not a tf.train.Example"

Value = list[bytes] | np.ndarray  # float32 or int64
_MOST_NAMES = 1000


class Names:
    """`FEATURE` records that ask for these features. They point into this object."""

    def __init__(self, names: Sequence[str]) -> None:
        self._memory = [np.frombuffer(name.encode() + b"\0", np.uint8) for name in names]
        self.features = np.zeros(len(names), FEATURE)
        self.features["name"] = [address_of(name) for name in self._memory]
        self.features["name_size"] = [len(name) - 1 for name in self._memory]


@entry
def _flatten(records: int, count: int, features: int, wanted: int, out: int, room: int) -> int:
    """Writes pairs of words, if there is room; returns how many they are.

    Each (address, size) in `records` gives (whether intact, whether an Example). If it is both,
    each feature follows as (kind, count) and then its values.
    """
    window, used = record(stack_bytes(64), WINDOW, 0), 0
    for i in range(count):
        data, size = load(records + 16 * i, int64), load(records + 16 * i + 8, int64)
        window.data, window.offset, window.length, window.file = data, 0, size, NO_FILE
        intact = is_intact(data, size)
        parsed = intact and find_features(window, HEADER, size - FOOTER, features, wanted)
        for j in range(-1, wanted if parsed else 0):
            first, second, values = int64(intact), int64(parsed), 0
            if j >= 0:
                feature = record(features, FEATURE, j)
                first, second, values = feature.kind, feature.count, feature.count
                if values and used + 1 + values <= room:
                    read_values(window, feature, out + 16 * (used + 1), values)
            if used < room:
                store(out + 16 * used, first)
                store(out + 16 * used + 8, second)
            used += 1 + values
    return used


def _flattened(records: Sequence[Bytes], features: np.ndarray) -> np.ndarray:
    places = np.array([(address_of(np.frombuffer(r, np.uint8)), len(r)) for r in records], np.int64)
    room = len(records) * 16 * (1 + len(features))
    while True:
        out = np.empty((room, 2), np.int64)
        needed = _flatten(places, len(records), features, len(features), out, room)
        if needed <= room:
            return out
        room = needed


def read_features(records: Sequence[Bytes], names: Sequence[str]) -> list[dict[str, Value] | str]:
    """For each framed record, those of these features that it has, or what is wrong with it."""
    wanted = Names(names)
    pairs = _flattened(records, wanted.features)
    at = 0
    results: list[dict[str, Value] | str] = []
    for data in records:
        intact, parsed = pairs[at].tolist()
        at += 1
        found: dict[str, Value] = {}
        for name in names if parsed else ():
            kind, count = pairs[at].tolist()
            values = pairs[at + 1 : at + 1 + count]
            at = at + 1 + count
            if kind == example.INTEGERS:
                found[name] = values[:, 0].copy()
            elif kind == example.FLOATS:
                found[name] = values[:, 0].astype(np.uint32).view(np.float32)
            elif kind != example.ABSENT:
                found[name] = [bytes(data[start : start + size]) for start, size in values.tolist()]
        results.append(found if parsed else NOT_EXAMPLE if intact else DAMAGED)
    return results


def feature_names(data: Bytes) -> list[str]:
    """The features of a framed record, sorted; none if it cannot be read."""
    features = np.zeros(_MOST_NAMES, FEATURE)
    features["name_size"] = example.ANY_NAME
    _flattened([data], features)
    base = address_of(np.frombuffer(data, np.uint8))
    named = features[features["name_size"] >= 0][["name", "name_size"]].tolist()
    return sorted(str(data[at - base : at - base + size], "utf-8", "replace") for at, size in named)
