"""The owner of a loader's cache of decoded pixels. `pixel_cache_kernel` has its kernel."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import PIL

from feedline.cache.eviction import cache_limit
from feedline.cpu.pixel_cache_kernel import CACHE, NOTE, PIECE_BYTES, cached_row
from feedline.errors import ConfigError
from feedline.jit.kernel import address_of
from feedline.plan.pipeline import Pipeline, Step
from feedline.plan.program import UNFINISHED
from feedline.storage.keyed_store import KeyedStore
from feedline.storage.stamps import Trust

_PACKAGE = Path(__file__).parents[1]
_PARTS = 3  # of an entry, each of which ends in a short piece
_MOST_NOTES = 1 << 24


class PixelCache(KeyedStore):
    """`record_address` goes in a job's `pixel_cache`."""

    def __init__(self, root: Path | None, pipeline: Pipeline, identity: bytes, count: int) -> None:
        options, steps = pipeline.options, _leading_steps(pipeline)
        size, on_disk = options.cached_bytes, options.cached_on_disk
        if on_disk:
            _check_disk(root, size)
        shaping = replace(
            options, cached_bytes=0, same_draws=False, dtype=None, layout="", padding=None
        )
        described = [shaping, *[(step.transform, step.settings.tobytes()) for step in steps]]
        namespace = identity + repr(described).encode() + (_code_digest() if on_disk else b"")
        try:
            super().__init__(
                root if on_disk else None,
                "pixels",
                namespace,
                _PARTS * count + size // PIECE_BYTES,
                disk_bytes=size * on_disk,
                memory_bytes=size * (not on_disk),
            )
        except MemoryError:
            raise ConfigError(
                f"This machine cannot set aside {size / 1e9:g} GB for CachePixels. "
                "Ask for less, or pass where='disk'."
            ) from None
        self._trust, self._notes = Trust(), np.zeros(min(max(count, 1), _MOST_NOTES), NOTE)
        self._cache = np.zeros(1, CACHE)
        self._cache["in_memory"], self._cache["trust"] = not on_disk, self._trust.address
        self._cache["notes"], self._cache["note_count"] = address_of(self._notes), len(self._notes)
        self._cache["store"], self._cache["program"] = self.address, pipeline.programs[0]
        self._cache["program"]["count"] = len(steps)
        self._cache["program"]["deep_ending"] = UNFINISHED
        self.record_address = address_of(self._cache)

    def open(self, after_seconds: float = 0) -> None:
        self._cache["cached_row"] = cached_row.address
        self._cache["full"] = 0
        super().open(after_seconds)

    def refresh(self, after_seconds: float = 0) -> None:
        self._trust.refresh()
        super().refresh(after_seconds)


def _leading_steps(pipeline: Pipeline) -> list[Step]:
    """Those that every view starts with, and that give the same pixels each time."""
    steps = []
    for first, *others in zip(*[view.steps for view in pipeline.views], strict=False):
        if not first.transform.cacheable or any(other is not first for other in others):
            break
        steps.append(first)
    return steps


def _check_disk(root: Path | None, size: int) -> None:
    if root is None:
        raise ConfigError("CachePixels(where='disk') needs the cache folder, which is turned off.")
    if size > cache_limit() * 3 // 4:
        raise ConfigError(
            f"CachePixels asks for {size / 1e9:g} GB, more than three quarters of the cache's "
            f"{cache_limit() / 1e9:g} GB. Ask for less, or raise FEEDLINE_CACHE_LIMIT."
        )


@cache
def _code_digest() -> bytes:
    """Of all the code that has a say in the pixels."""
    digest = hashlib.sha256(PIL.__version__.encode())
    for package in ("codecs", "cpu", "formats", "jit", "ops", "plan", "runtime", "transforms"):
        for path in sorted((_PACKAGE / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
