"""Which features of a set of TFRecords hold the layers, the label and the boxes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.records.shard_files import container_of
from feedline.datasets.schema import IMAGE, MASK, TARGET, Layer
from feedline.errors import ConfigError, DataError
from feedline.formats.streams import StreamCursor, inflated
from feedline.formats.tfrecord_features import feature_names, read_features
from feedline.formats.tfrecord_scan import Scanner
from feedline.storage import urls
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

BOXES = "boxes"  # in `fields=`: float32 [count, 4], as (ymin, xmin, ymax, xmax)

SLIM_IMAGE, SLIM_LABEL = "image/encoded", "image/class/label"
DEEPLAB_MASK = "image/segmentation/class/encoded"
PACKED_TARGET = "image/target/encoded"
SLIM_BOX = "image/object/bbox/"
SIDES = ("ymin", "xmin", "ymax", "xmax")

_IMAGES = (SLIM_IMAGE, "image", "image_raw", "jpg", "png", "webp")  # the last are img2dataset's
_LABELS = (SLIM_LABEL, "label", "image/label", "class")
_FLAT_BOXES = ("objects/bbox", "bbox", "faces/bbox")  # TFDS's
_LIST_PREFIXES = ("image/object/", "objects/", "faces/")
_SIZE_PREFIXES = ("", "image/", "image_")
_UNUSED = "\0"

_RECORDS_SEEN, _FILES_TRIED, _BYTES_SEEN = 16, 8, 1 << 20


@dataclass(frozen=True)
class FeatureRoles:
    """The name of the feature that plays each role."""

    image: str
    label: str | None
    label_optional: bool  # the first records have no label, but later ones may
    mask: str | None
    target: str | None
    boxes: tuple[str, ...]  # the four sides, and a flat list
    size: tuple[str, ...]  # the height and width, if the image is plain pixels
    fields: tuple[str, ...]
    binary: tuple[str, ...]  # fields whose bytes are not text

    @property
    def layers(self) -> dict[Layer, str]:
        """The feature of each layer, in the schema's order."""
        names = {IMAGE: self.image, MASK: self.mask, TARGET: self.target}
        return {layer: name for layer, name in names.items() if name}

    def unwrapped(self, layer: int) -> list[str]:
        """The features that the kernel asks for, to find one layer."""
        if layer == 0:
            return [self.image, *self.boxes, *self.size]
        name = list(self.layers.values())[layer]
        return [name, *(_UNUSED for _ in self.boxes), *self.size] if self.size else [name]

    def is_list(self, name: str) -> bool:
        """Whether it has a value for each object, and so may be absent where there are none."""
        return name.startswith(_LIST_PREFIXES) or name in self.boxes


def lacks(name: str, found: Sequence[str]) -> str:
    return f"it has no feature {name!r}; its features are {', '.join(map(repr, found)) or 'none'}"


def choose_roles(files: Sequence[Stat], args: OpenArgs) -> FeatureRoles:
    """Takes the features that the arguments name, or else the usual ones that the records have."""
    file, seen = _first_records(files, args)
    names = sorted(seen["kinds"])
    place = f"{urls.public(file.path)}, record 0"

    def choose(argument: str, given: object, usual: Sequence[str]) -> str | None:
        if given is None or given is False:
            return next((name for name in usual if given is None and name in names), None)
        if not isinstance(given, str):
            raise ConfigError(
                f"For TFRecords, {argument}= names a feature; it cannot be {given!r}."
            )
        if given not in names:
            raise DataError(f"{place}: {lacks(given, names)}. Name one of them in {argument}=.")
        return given

    image = choose("image", args.image, _IMAGES)
    if image is None or seen["kinds"][image] not in ("text", "binary"):
        cause = lacks(SLIM_IMAGE, names) if image is None else f"{image!r} does not hold bytes"
        raise DataError(f"{place}: {cause}. Name the feature with the image file in image=.")
    prefix = SLIM_BOX if image.startswith("image/") or SLIM_BOX + "ymin" in names else ""
    flat = next((name for name in _FLAT_BOXES if name in names), _FLAT_BOXES[0])
    fields = tuple(name for name in args.fields or () if name != BOXES or name in names)
    label = choose("label", args.label, _LABELS)
    watched = label is None and args.label is None
    roles = FeatureRoles(
        image=image,
        label=(SLIM_LABEL if prefix else "label") if watched else label,
        label_optional=watched,
        mask=choose("mask", args.mask, [DEEPLAB_MASK]),
        target=choose("target", PACKED_TARGET if args.target is True else args.target, ()),
        boxes=(*(prefix + side for side in SIDES), flat),
        size=_plain_size(seen, image),
        fields=fields,
        binary=tuple(name for name in fields if seen["kinds"].get(name) == "binary"),
    )
    if roles.size and roles.target and roles.size != _plain_size(seen, roles.target):
        raise DataError(
            f"{place}: {image!r} holds plain pixels, so {roles.target!r} must hold plain pixels of "
            "the same size. Write both as image files."
        )
    for name in fields:
        if not (name.startswith(SLIM_BOX) or name in roles.boxes or "/object/class/" in name):
            choose("fields", name, ())
    return roles


def _plain_size(seen: Stored, image: str) -> tuple[str, ...]:
    """The features that give the size, if every image seen is exactly that many pixels.

    Four bytes a pixel may as well be floats or base64, so there the channels must be stated.
    """
    numbers, lengths = seen["numbers"], seen["lengths"][image]
    for prefix in _SIZE_PREFIXES:
        names = (f"{prefix}height", f"{prefix}width")
        heights, widths = (numbers.get(name, []) for name in names)
        channels = numbers.get(f"{prefix}channels") or numbers.get(f"{prefix}depth") or (1, 3)
        if len(heights) == len(widths) == len(lengths) and all(
            any(length == height * width * count for count in channels)
            for height, width, length in zip(heights, widths, lengths, strict=True)
        ):
            return names
    return ()


def _first_records(files: Sequence[Stat], args: OpenArgs) -> tuple[Stat, Stored]:
    for file in [file for file in files if file.size][:_FILES_TRIED]:
        look = partial(_describe, file, args.storage)
        seen = cached(args.cache, ("features", file.identity()), look, lambda old: old)
        if seen["kinds"]:
            return file, seen
    raise DataError(
        f"{urls.public(files[0].path)}, at offset 0: no whole tf.train.Example is there. "
        "The file is cut short, damaged or of another kind: write or download it again."
    )


def _describe(file: Stat, storage: Storage) -> Stored:
    """For each feature of the first records: its kind, and its integers or its lengths."""
    seen: Stored = {"kinds": {}, "numbers": {}, "lengths": {}}
    for record in _intact_records(file, storage):
        features = read_features([record], feature_names(record))[0]
        for name, values in () if isinstance(features, str) else features.items():
            if isinstance(values, np.ndarray):
                seen["kinds"][name] = "numbers"
                seen["numbers"].setdefault(name, []).extend(values[:1].tolist())
            else:
                is_text = all(value.decode(errors="ignore").encode() == value for value in values)
                if seen["kinds"].get(name) != "binary":
                    seen["kinds"][name] = (
                        "text" if is_text and b"\0" not in b"".join(values) else "binary"
                    )
                seen["lengths"].setdefault(name, []).extend(map(len, values[:1]))
    return seen


def _intact_records(file: Stat, storage: Storage) -> list[bytes]:
    blob = storage.blob(file, copied=False)
    size = _BYTES_SEEN
    compressed = container_of(file, storage).compressed
    while True:
        if compressed:
            with closing(StreamCursor(inflated(blob))) as cursor:
                head = cursor.at(0, size)
        else:
            head = blob.read(0, size)
        rows = Scanner([]).stream(StreamCursor(block for block in [head])).rows
        places = rows[["offset", "size"]][rows["size"] > 0][:_RECORDS_SEEN].tolist()
        records = [bytes(head[offset : offset + length]) for offset, length in places]
        if any(map(feature_names, records)) or len(head) < size or size >= 1 << 30:
            return records
        size *= 4
