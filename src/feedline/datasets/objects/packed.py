"""The objects of packed shards, which lie in one file of arrays beside them.

So they are all known without reading a shard, as the loader needs them to be.
"""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from feedline.datasets.core.columns import runs
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import description_of
from feedline.datasets.objects.annotations import Annotations, annotated
from feedline.datasets.objects.arrays import ARRAY_NAMES, Objects, starts_of
from feedline.datasets.objects.builder import MOST_COORDINATE
from feedline.datasets.records.shard_splits import base_name
from feedline.datasets.records.sharded import sets_in
from feedline.datasets.source import Source
from feedline.errors import DataError
from feedline.storage import urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat

OBJECTS_FILE = "objects.npz"

_VERSION = 1
_REMEDY = "Pack the data again, or pass boxes=False for the images alone."


def objects_file(source: Source, order: np.ndarray, counts: Mapping[str, int]) -> bytes:
    """`order` has the samples as they were packed, and `counts` how many each shard holds."""
    schema = source.schema.objects
    assert schema is not None
    objects = source.objects(order)
    notes = {
        "version": _VERSION,
        "shards": dict(counts),
        "classes": list(source.classes),
        "category_ids": list(source.category_ids),
        "flip_order": schema.flip_order,
        "instances": schema.instances,
        "upright": schema.upright,
    }
    arrays = {name: getattr(objects, name) for name in ARRAY_NAMES}
    stream = io.BytesIO()
    np.savez(stream, notes=np.frombuffer(json.dumps(notes).encode(), np.uint8), **arrays)
    return stream.getvalue()


def with_packed_objects(shards: Source, args: OpenArgs) -> Source:
    """Gives shards the objects that were packed with them, if there are any.

    They come as they were packed, unless the arguments say which parts are wanted.
    """
    files = [file for own in sets_in(shards) for file in own.files]
    groups = groupby(files, lambda file: urls.beside(file.path, OBJECTS_FILE) or "")
    parts = [_read(path, list(own), args) for path, own in groups]
    if not any(parts):
        return shards
    origin = urls.public(urls.beside(files[0].path, OBJECTS_FILE) or "")
    found = [part for part in parts if part is not None]
    objects, notes = found[0]
    if len(found) < len(parts) or any(own != notes for _, own in found):
        raise DataError(f"The folders' {OBJECTS_FILE} files differ. Open each folder by itself.")
    if len(found) > 1:
        objects = Objects.concatenate([own for own, _ in found])
    if len(objects) != len(shards):
        raise DataError(
            f"{origin} describes {len(objects):,} samples, but the shards hold {len(shards):,}. "
            + _REMEDY
        )
    wanted = replace(args.objects, upright=args.objects.upright and bool(notes["upright"]))
    if not (wanted.boxes or wanted.keypoints or wanted.instances):
        has_keypoints = objects.keypoints.shape[1] > 0
        wanted = replace(wanted, keypoints=has_keypoints, instances=bool(notes["instances"]))
    objects = objects.narrowed(wanted.keypoints, wanted.instances)
    names = notes["classes"], notes["category_ids"], notes["flip_order"]
    layout = description_of(shards).layout
    packed = Annotations(objects, {}, *names, has_all_classes=True)
    return annotated(shards, packed, wanted, layout, origin)


def _read(path: str, shards: Sequence[Stat], args: OpenArgs) -> tuple[Objects, Stored] | None:
    """The objects of these shards and the file's notes, or None if there is no such file."""
    try:
        data = args.storage.read(path)
    except (MissingFile, RefusedFile):  # a bucket may refuse to say that a file is absent
        return None
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as stored:
            notes = json.loads(stored["notes"].tobytes())
            objects = Objects(**{name: np.ascontiguousarray(stored[name]) for name in ARRAY_NAMES})
        counts = notes.pop("shards")
        if notes["version"] != _VERSION or not _is_sound(objects, sum(counts.values())):
            raise ValueError("its arrays do not fit together")
        chosen = [list(counts).index(base_name(shard.path)) for shard in shards]
    except (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{urls.public(path)} is damaged, or is not of these shards ({error}). {_REMEDY}"
        ) from None
    if chosen != list(range(len(counts))):
        sizes = np.array(list(counts.values()))
        objects = objects.take(runs(starts_of(sizes)[chosen], sizes[chosen]))
    return objects, notes


def _is_sound(objects: Objects, images: int) -> bool:
    """Whether the arrays are as `Objects` promises, since kernels read them without checks."""
    count, polygons = len(objects.boxes), len(objects.point_starts) - 1
    forms = {
        "starts": ("i8", images + 1),
        "image_ids": ("i8", images),
        "sizes": ("i4", images, 2),
        "fractions": ("?", images),
        "boxes": ("f4", count, 4),
        "labels": ("i8", count),
        "iscrowd": ("u1", count),
        "area": ("f4", count),
        "keypoints": ("f4", count, *objects.keypoints.shape[1:2], 3),
        "polygon_starts": ("i8", count + 1),
        "point_starts": ("i8", polygons + 1),
        "points": ("f4", len(objects.points), 2),
        "run_starts": ("i8", count + 1),
        "run_lengths": ("u4", len(objects.run_lengths)),
    }
    for name, (dtype, *shape) in forms.items():
        if getattr(objects, name).dtype != dtype or getattr(objects, name).shape != tuple(shape):
            return False
    for starts, end, least in (
        (objects.starts, count, 0),
        (objects.polygon_starts, polygons, 0),
        (objects.point_starts, len(objects.points), 3),
        (objects.run_starts, len(objects.run_lengths), 0),
    ):
        if starts.min() < 0 or starts[0] or starts[-1] != end or (np.diff(starts) < least).any():
            return False
    covered = np.diff(starts_of(objects.run_lengths)[objects.run_starts])
    pixels = objects.sizes.prod(axis=1, dtype=np.int64)[objects.owners]
    coordinates = objects.boxes, objects.keypoints, objects.points, objects.sizes
    return bool(
        all(np.abs(values).max(initial=0) <= MOST_COORDINATE for values in coordinates)
        and ((covered == pixels) | (np.diff(objects.run_starts) == 0)).all()
    )
