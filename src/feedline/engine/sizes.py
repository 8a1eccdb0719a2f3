"""Every image's height and width, read from its header once and then kept in the cache."""

from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from feedline.cache.location import CacheOption, cache_root
from feedline.codecs import pillow
from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.read_raw import read_layer
from feedline.datasets.dataset import Dataset
from feedline.datasets.files.listing import stamp
from feedline.datasets.files.source import Files
from feedline.datasets.records.counted import Counted
from feedline.datasets.records.shard_threads import in_threads
from feedline.datasets.records.sharded import Sharded, part_at
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.views.base import Selected, View
from feedline.datasets.views.concat import Joined
from feedline.distributed.cores import fair_share
from feedline.errors import BadSample, ConfigError
from feedline.formats import tar
from feedline.jit.kernel import kernels_in
from feedline.jit.scratch import Scratch
from feedline.storage.spans import read_span
from feedline.storage.stat import Stat

_BLOCK = 1024  # samples, which share a version in the cache and are read again together
_READ_AT_ONCE = 64  # Remote images are fetched whole, so this bounds their memory.
_FEWEST_THREADS = 8  # They mostly wait for storage.


def image_sizes(dataset: Dataset, upright: bool = True, cache: CacheOption = None) -> np.ndarray:
    """Returns the size of every image in a dataset, reading only the files' headers.

    The sizes are cached, and are read again if their files change.

    Args:
        dataset: What `feedline.open` returns, or any view of it.
        upright: Whether EXIF orientations are applied, as `Decode` applies them by default.
        cache: A folder for the cache, or False for no cache. None is the usual folder.

    Returns:
        An int32 array `[N, 2]` of (height, width). An image that cannot be read has zeros.

    Example:
        ```python
        data = fl.open("photos")
        large = data[fl.image_sizes(data).min(axis=1) >= 512]
        ```
    """
    if not isinstance(dataset, Dataset):
        raise ConfigError(f"Expected a dataset from feedline.open, not {type(dataset)}.")
    root = cache_root(cache)
    with kernels_in(root):
        return _sizes(dataset.source, np.arange(len(dataset)), bool(upright), root)


def _sizes(source: Source, indices: np.ndarray, upright: bool, cache: Path | None) -> np.ndarray:
    """Looks beneath the views, so that no function of a field or of a label is run."""
    if len(indices) == 0:
        return np.zeros((0, 2), np.int32)
    if isinstance(source, Selected):
        rows, places = np.unique(source.rows[indices], return_inverse=True)
        return _sizes(source.inner, rows, upright, cache)[places]
    if isinstance(source, View):
        return _sizes(source.inner, indices, upright, cache)
    if isinstance(source, Counted):
        return _sizes(source.whole(), indices, upright, cache)
    if isinstance(source, Joined):
        sizes = np.zeros((len(indices), 2), np.int32)
        for part, rows, own in source.divide(indices):
            sizes[rows] = _sizes(part, own, upright, cache)
        return sizes
    return _through_cache(source, indices, upright, cache)


def _through_cache(
    source: Source, indices: np.ndarray, upright: bool, cache: Path | None
) -> np.ndarray:
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(indices), _BLOCK)]
    # Nothing says when data in memory or from a user's code changes, so it is read every time.
    stored = source if cache and isinstance(source, Files | Sharded) else None

    def updated(old: Stored) -> Stored:
        sizes = old["sizes"].copy()

        def update(number: int) -> str | None:
            own, known = indices[blocks[number]], sizes[blocks[number]]
            # The version is taken first, so that a file which changes meanwhile is read again.
            version = None if stored is None else _version(stored, own)
            if version is None or version != old["versions"][number]:
                known[:] = 0
            # A file that could not be read is tried again, since the fault may have passed.
            unknown, scratch = np.flatnonzero(known[:, 0] == 0), Scratch()
            for start in range(0, len(unknown), _READ_AT_ONCE):
                rows = unknown[start : start + _READ_AT_ONCE]
                known[rows] = _read(source, own[rows], upright, scratch)
            return version

        threads = max(fair_share(), _FEWEST_THREADS)
        versions = in_threads("Reading sizes", update, range(len(blocks)), threads)
        is_same = versions == old["versions"] and np.array_equal(sizes, old["sizes"])
        return old if is_same else {"sizes": sizes, "versions": versions}

    nothing = {"sizes": np.zeros((len(indices), 2), np.int32), "versions": [None] * len(blocks)}
    if stored is None:
        return updated(nothing)["sizes"]
    key = "sizes", source.identity, source.fingerprint(), digest(indices), upright
    return np.array(cached(cache, key, lambda: updated(nothing), updated)["sizes"])


def _version(source: Files | Sharded, indices: np.ndarray) -> str | None:
    """A text that changes with any file of these samples, or None if nothing could tell."""
    if isinstance(source, Files):
        files, roles = source.images.files(indices), []
    else:
        shards = np.unique(part_at(source.starts, indices)).clip(max=len(source.files) - 1)
        files = [source.files[shard] for shard in shards.tolist()]
        # These decide which column or feature of a shard holds the images.
        roles = [source.args.image, source.args.mask, source.args.target]
    stamps = [*map(_stamp, files)]
    return None if None in stamps else digest(stamps, roles).hex()[:32]


def _stamp(file: Stat | str) -> object:
    if isinstance(file, Stat):
        return file.identity() if file.size >= 0 and file.version else None
    return numbers if any(numbers := stamp(file)) else None


def _read(source: Source, indices: np.ndarray, upright: bool, scratch: Scratch) -> np.ndarray:
    from feedline.codecs.headers import read_sizes  # It loads libdeflate, which JPEGs never need.

    sizes = np.zeros((len(indices), 2), np.int32)
    with closing(source.samples(indices)) as samples:
        if samples.needs_preparing:
            samples.prepare(0, len(indices))
        rows = np.delete(np.arange(len(indices)), list(samples.failures))
        spans, found = _past_tar_headers(samples.layers[0][rows]), sizes[rows]
        read_sizes(spans, len(rows), read_span.address, scratch.address, upright, found)
        sizes[rows] = found
        for row in rows[found[:, 0] == 0].tolist():
            with suppress(BadSample):  # The loader says why, when it comes to this sample.
                sizes[row] = _size_by_pillow(samples, row, scratch, upright)
    return sizes


def _past_tar_headers(spans: np.ndarray) -> np.ndarray:
    """Points a tar's members at their images, so that they need not be read whole."""
    if spans["unwrap"].any():
        members = spans["unwrap"] == tar.unwrap_member.address
        spans["offset"][members] += tar.HEADER
        spans["size"][members] -= tar.HEADER
        spans["unwrap"][members] = 0
    return spans


def _size_by_pillow(samples: Samples, row: int, scratch: Scratch, upright: bool) -> tuple[int, ...]:
    stored = read_layer(samples, samples.layers[0], row, scratch)
    if isinstance(stored, np.ndarray):
        return stored.shape[:2]
    (width, height), orientation = pillow.size_and_orientation(stored)
    return (width, height) if upright and orientation > 4 else (height, width)
