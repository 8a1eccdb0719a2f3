"""What a reader makes of annotation files, how that is cached, and how it becomes a source."""

import ctypes
import logging
import platform
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.datasets.core.columns import Texts, encode
from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.objects.arrays import ARRAY_NAMES, Objects
from feedline.datasets.objects.options import Wanted, checked_flip_order
from feedline.datasets.objects.source import Annotated
from feedline.datasets.schema import ObjectSchema
from feedline.datasets.source import Source, digest
from feedline.errors import DataError, abbreviate
from feedline.storage import urls
from feedline.storage.stat import Stat
from feedline.storage.store import Storage

_VERSION = 2  # raise it whenever the same files would be read differently
_REMOTE_THREADS = 16

_log = logging.getLogger("feedline")


@dataclass(frozen=True)
class Annotations:
    """The objects of some images, and what the files say about them."""

    objects: Objects
    faults: dict[int, str]  # for each image whose annotations are unusable, the place and cause
    classes: list[str] = field(default_factory=list)  # none if the labels are bare numbers
    category_ids: list[int] = field(default_factory=list)  # none if they are the labels
    flip_order: Sequence[int] | None = None
    left_out: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on how the files were understood
    names: Texts | None = None  # of the images, if it is the annotations that list them
    text_ids: Texts | None = None  # the images' ids, if they are not all numbers
    has_all_classes: bool = False  # whether all splits share the list, as with a `ClassLabel`

    def stored(self) -> Stored:
        arrays = {name: getattr(self.objects, name) for name in ARRAY_NAMES}
        others = {name: value for name, value in vars(self).items() if name != "objects"}
        return {**arrays, **others, "faults": list(self.faults.items())}

    @classmethod
    def restored(cls, stored: Stored) -> "Annotations":
        others = {k: v for k, v in stored.items() if k in cls.__dataclass_fields__}
        others["faults"] = dict(stored["faults"])
        return cls(Objects(**{name: stored[name] for name in ARRAY_NAMES}), **others)

    def take(self, rows: np.ndarray) -> "Annotations":
        """Those of some images, once the images have been found."""
        faults = {i: self.faults[row] for i, row in enumerate(rows.tolist()) if row in self.faults}
        return replace(self, objects=self.objects.take(rows), faults=faults, names=None)


def read_once(
    read: Callable[[], Annotations],
    key: tuple[object, ...],
    files: Sequence[Stat | None],
    args: OpenArgs,
) -> Annotations:
    """What `read` gives, which is cached under `key` until one of the files changes."""
    # A signature in a URL's query changes without the file.
    marks = (f"{f.path.partition('?')[0]} {f.size} {f.version}" if f else "" for f in files)
    version = digest(encode("\0".join(marks))).hex()
    wanted = args.objects
    columns = None if isinstance(wanted.boxes, bool) else wanted.boxes
    choices = columns, wanted.keypoints, wanted.instances, wanted.box_format, wanted.fractions
    whole_key = ("annotations", _VERSION, *key, *choices, args.options.get("encoding"))

    def build() -> Stored:
        found = read()
        _return_freed_memory()
        signed = found.names is not None and b"?" in found.names.data.tobytes()
        return {**found.stored(), "version": version, "volatile": signed}

    def refreshed(stored: Stored) -> Stored | None:
        return stored if stored["version"] == version else None

    return Annotations.restored(cached(args.cache, whole_key, build, refreshed))


def _return_freed_memory() -> None:
    """glibc keeps what parsing has freed, which is 100 MB after a file of COCO's size."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def read_each(files: Sequence[Stat | None], storage: Storage) -> Iterator[bytes]:
    """The content of each of many small files. One that is None counts as empty."""
    is_remote = urls.is_url(next((file.path for file in files if file), ""))

    def read(file: Stat | None) -> bytes:
        if file is None or is_remote:
            return b"" if file is None else storage.read(file)
        try:
            with open(file.path, "rb", buffering=0) as opened:
                return opened.readall()
        except OSError as error:
            raise DataError(f"{file.path} cannot be read: {error.strerror}.") from error

    if not is_remote:
        yield from map(read, files)
        return
    pool = ThreadPoolExecutor(_REMOTE_THREADS)
    try:
        yield from pool.map(read, files)
    finally:
        pool.shutdown(cancel_futures=True)


def ids_from_names(names: Sequence[str]) -> np.ndarray:
    """The numbers that are the files' names, as in COCO, or else the files' positions."""
    stems = [name.rpartition("/")[2].partition(".")[0] for name in names]
    ids = [int(stem) for stem in stems if stem.isdecimal() and len(stem) < 19]
    return np.array(ids, np.int64) if len(set(ids)) == len(names) else np.arange(len(names))


def class_name(written: object) -> str:
    """One spelling for a name, whatever spaces surround it and however its accents are composed."""
    return unicodedata.normalize("NFC", " ".join(str(written).split()))


def by_name(objects: Objects, numbers: dict[str, int]) -> tuple[Objects, list[str]]:
    """Sorts classes that were numbered in the order of their appearance, and renumbers labels."""
    classes = sorted(numbers)
    table = np.argsort(np.array([numbers[name] for name in classes], np.int64))
    return replace(objects, labels=table[objects.labels]), classes


def counted(what: str, examples: Sequence[object]) -> list[str]:
    """A phrase for `left_out`, unless there is nothing to count."""
    return [f"{what}: {len(examples):,}, such as {abbreviate(examples[:3])}"] if examples else []


def annotated(
    images: Source, found: Annotations, wanted: Wanted, layout: str, origin: str
) -> Source:
    """Gives the images their objects. `origin` says where those were read from."""
    if wanted.boxes is False:
        return described(images, layout=layout)
    objects, left_out = found.objects, list(found.left_out)
    if found.faults:
        index, cause = min(found.faults.items())
        first = f"{images.key(index)}: {cause}"
        if len(found.faults) == len(images) or not len(objects.boxes):
            raise DataError(f"{first}. No object can be loaded: check the files and arguments.")
        _log.warning("feedline: %d sample(s) will fail, first %r", len(found.faults), first)
    count = objects.keypoints.shape[1]
    if wanted.keypoints and not count:
        raise DataError(f"There are no keypoints in {origin}. Leave out keypoints=True.")
    if wanted.instances and len(objects.boxes):
        bare = (np.diff(objects.polygon_starts) == 0) & (np.diff(objects.run_starts) == 0)
        if bare.all():
            raise DataError(f"There are no masks in {origin}. Leave out instances=True.")
        if bare.any():
            left_out.append(
                f"masks of objects that have no outline, and so are empty: {bare.sum()}"
            )
    for words in left_out:
        _log.warning("feedline: in %r, left out %r", origin, words)
    if 2 * (crowds := int(objects.iscrowd.sum())) > len(objects.iscrowd):  # as CVAT marks masks
        _log.warning(
            "feedline: in %r, %d of the objects are crowds, which training recipes leave out. "
            "To train on them, remove DropCrowds from the steps.",
            origin,
            crowds,
        )
    order = found.flip_order if wanted.flip_order is None else wanted.flip_order
    flips = checked_flip_order(order, count, "flip_order=") if count and order is not None else None
    schema = ObjectSchema(count, flips, wanted.instances, wanted.upright)
    source = Annotated(images, objects, schema, found.classes, found.category_ids, found.faults)
    labels = "; ".join([origin, *found.remarks])
    has_all = found.has_all_classes
    return described(source, *left_out, layout=layout, labels=labels, has_all_classes=has_all)
