"""Named arrays in a cache entry. They are read back without a copy, and nothing is unpickled."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedline.cache.entries import CacheEntry
from feedline.datasets.core.columns import Texts

Stored = dict[str, Any]  # of arrays, `Texts` and JSON values

_VERSION = 5  # raise it whenever the same files would be listed or parsed differently


def cached(
    cache: Path | None,
    key: tuple[object, ...],
    build: Callable[[], Stored],
    refreshed: Callable[[Stored], Stored | None],
) -> Stored:
    """Returns what `build` gives, from the cache if it is there.

    Of the processes that ask together, only one has to build it. `refreshed` is given what was
    stored, and returns the same, a newer form to store, or None if it is stale. A result whose
    "volatile" is true is not stored.
    """
    entry = CacheEntry(cache, "listings", ascii((_VERSION, *key)).encode())

    def reuse() -> Stored | None:
        content = entry.read()
        if content is None:
            return None
        old = _unpack(content)
        new = refreshed(old)
        if new is not None and new is not old:
            entry.write(*_pack(new))
        return new

    if (values := reuse()) is None:
        with entry.building():
            if (values := reuse()) is None:
                values = build()
                if not values.get("volatile"):
                    entry.write(*_pack(values))
    return values


def _pack(values: Mapping[str, object]) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = []

    def described(array: np.ndarray) -> list[object]:
        offset = sum(map(len, parts))
        parts.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        parts.append(bytes(-array.nbytes % 8))
        return [array.shape, array.dtype.str, offset]

    header: dict[str, list[object]] = {}
    for name, value in values.items():
        if isinstance(value, Texts):
            header[name] = ["texts", described(value.data), described(value.starts)]
        elif isinstance(value, np.ndarray):
            header[name] = ["array", described(value)]
        else:
            header[name] = ["json", value]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *parts]


def _unpack(content: memoryview) -> Stored:
    end = 8 + int.from_bytes(content[:8], "little")
    values = {}
    for name, (kind, *parts) in json.loads(bytes(content[8:end])).items():
        if kind != "json":
            parts = [np.ndarray(shape, dtype, content, end + at) for shape, dtype, at in parts]
        values[name] = Texts(*parts) if kind == "texts" else parts[0]
    return values
