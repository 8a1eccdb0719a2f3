"""Users' own sources: any object with `__len__` and `__getitem__`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from feedline.datasets.arrays import held, point_at
from feedline.datasets.core.columns import Column, Columns, collated
from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.samples import Samples
from feedline.datasets.schema import IMAGE, MASK, TARGET, Schema
from feedline.datasets.source import UNLABELLED, Source, digest
from feedline.datasets.tables.column_roles import is_picture
from feedline.errors import BadSample, DataError, abbreviate
from feedline.per_process import process_lock
from feedline.storage import spans

_UserItem = Mapping[object, object] | Sequence[object]  # what `__getitem__` gave for one sample


def recognise(args: OpenArgs) -> Source | None:
    source = args.source
    if isinstance(source, str | bytes) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        return None
    args.allow(
        "your own source", "root", "image", "label", "mask", "target", "fields", "thread_safe"
    )
    return Objects(args)


class _Item(NamedTuple):
    """One sample, with its layers copied out of the user's source."""

    pictures: list[np.ndarray]
    columns: dict[str, object]


class Objects(Source):
    """Calls a user's `__getitem__` for each sample, one call at a time unless it is thread-safe."""

    holds_labels = False

    def __init__(self, args: OpenArgs) -> None:
        self._items, self._storage = args.source, args.storage
        self._root = args.root or absolute(".")
        self._name = type(self._items).__name__
        self._count = len(self._items)
        self._thread_safe = args.options.get("thread_safe", False)
        self._lock = process_lock()
        self._scanned: dict[str, list[object]] | None = None
        self.identity = digest("objects", type(self._items).__module__, self._name)
        if self._count == 0:
            raise DataError(f"The {self._name} is empty. Give it at least one sample.")
        try:
            first = self._get(0)
            self._keys = _keys(first, args)
            self.fields = args.fields or ()
            label = self._columns(first)["label"]
            if getattr(image := self._part(first, "image"), "ndim", 0):
                held(image)  # floats, as from a transform left on the source, fail now
        except BadSample as problem:
            raise DataError(f"{self.key(0)}: {problem}. Correct the source.") from problem.__cause__
        layers = (IMAGE, MASK) if args.target is None else (IMAGE, MASK, TARGET)
        self.schema = Schema(tuple(x for x in layers if x.name in self._keys))
        own = getattr(self._items, "classes", None)
        self.classes = list(map(str, own)) if isinstance(own, list | tuple) else []
        if isinstance(label, str) and not self.classes:
            self.classes = args.classes or sorted(set(map(str, self._scan()["label"])))
        self._numbers = {name: number for number, name in enumerate(self.classes)}
        kind = "f" if np.asarray(label).dtype.kind == "f" else "i"
        self.label_form = kind, np.asarray(label).shape

    def __len__(self) -> int:
        return self._count

    def key(self, index: int) -> str:
        return f"{self._name}[{index}]"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(map(str, indices.tolist()))

    def fingerprint(self) -> bytes:
        return digest(self._name, self._count, self.classes)

    def samples(self, indices: np.ndarray) -> Samples:
        return _ObjectSamples(self, indices)

    def labels(self) -> np.ndarray:
        labels = []
        for index, label in enumerate(self._scan()["label"]):
            try:
                labels.append(self._label(label))
            except BadSample as problem:
                raise DataError(f"{self.key(index)}: {problem}. Correct it.") from None
        return np.array(labels)

    def column(self, name: str) -> Column:
        return collated(self._scan()[name]) if name in self.fields else super().column(name)

    def read(self, index: int) -> _Item:
        """Reads one sample. Raises `BadSample`."""
        # The lock lasts until the pixels are copied, in case the source reuses a buffer.
        with self._locked():
            item = self._get(index)
            columns = self._columns(item)
            pictures = [self._part(item, layer.name) for layer in self.schema.layers]
            for i, layer in enumerate(self.schema.layers):
                if not isinstance(pictures[i], str | os.PathLike):
                    pictures[i] = self._held(pictures[i], mask=layer.holds_ids)
        pictures = [p if isinstance(p, np.ndarray) else self._file(p) for p in pictures]
        return _Item(pictures, {**columns, "label": self._label(columns["label"])})

    def _locked(self) -> AbstractContextManager[object]:
        return nullcontext() if self._thread_safe else self._lock.get()

    def _get(self, index: int) -> _UserItem:
        try:
            item = self._items[index]
        except Exception as error:
            raise BadSample(f"its __getitem__ raised {error!r}") from error
        return item if isinstance(item, Mapping | tuple | list) else (item,)

    def _part(self, item: Any, role: str) -> Any:
        try:
            return item[self._keys[role]]
        except (LookupError, TypeError):
            has = abbreviate(list(item)) if isinstance(item, Mapping) else f"{len(item)} parts"
            raise BadSample(f"it has no {self._keys[role]!r} for its {role}, only {has}") from None

    def _columns(self, item: object) -> dict[str, object]:
        roles = [role for role in self._keys if role == "label" or role in self.fields]
        return {"label": UNLABELLED, **{role: self._part(item, role) for role in roles}}

    def _held(self, picture: object, mask: bool) -> np.ndarray:
        try:
            data = held(picture, mask)
        except (OSError, ValueError) as error:  # Pillow decodes only now
            raise BadSample(f"its image cannot be decoded: {error}") from error
        return data if isinstance(picture, bytes) else data.copy()

    def _file(self, path: str | os.PathLike[str]) -> np.ndarray:
        try:
            return held(self._storage.read(joined(self._root, os.fsdecode(path))))
        except FileNotFoundError as error:
            raise BadSample(str(error)) from None

    def _label(self, label: object) -> np.ndarray:
        value = np.asarray(self._numbers.get(label) if isinstance(label, str) else label)
        kind, shape = self.label_form or ("i", ())
        if value.dtype.kind not in ("biuf" if kind == "f" else "biu") or value.shape != shape:
            raise BadSample(f"its label {label!r:.60} is not a class, or is unlike the first's")
        if kind == "i" and not shape and not UNLABELLED <= value < (len(self.classes) or 1 << 63):
            raise BadSample(f"its label {label} is out of range")
        return value.astype(np.float32 if kind == "f" else np.int64)

    def _scan(self) -> dict[str, list[object]]:
        """The labels and fields of all the samples, for which the source is read once."""
        if self._scanned is None:
            rows = []
            for index in range(self._count):
                try:
                    with self._locked():
                        rows.append(self._columns(self._get(index)))
                except BadSample as problem:
                    raise DataError(f"{self.key(index)}: {problem}.") from problem.__cause__
            self._scanned = {name: [row[name] for row in rows] for name in rows[0]}
        return self._scanned


def _keys(item: _UserItem, args: OpenArgs) -> dict[str, object]:
    """The key or position at which an item keeps its layers, its label and each field."""
    keys: dict[str, object]
    if isinstance(item, Mapping):
        keys = {role: role for role in ("mask", "label") if role in item} | {"image": "image"}
    else:
        keys = {"image": 0}
        for position, part in enumerate(item[1:3], 1):
            keys.setdefault("mask" if is_picture(part) else "label", position)
    target = args.target
    if target is True:
        target = "target" if isinstance(item, Mapping) else 1
    keys = {role: key for role, key in keys.items() if key != target}
    given = {"image": args.image, "mask": args.mask, "target": target, "label": args.label}
    keys |= {role: key for role, key in given.items() if key is not None}
    keys |= {name: name for name in args.fields or ()}
    return {role: key for role, key in keys.items() if key is not False}


class _ObjectSamples(Samples):
    """Samples that are read from the user's source when they are prepared."""

    needs_preparing = True

    def __init__(self, source: Objects, indices: np.ndarray) -> None:
        self._spans = np.zeros((len(source.schema.layers), len(indices)), spans.SPAN)
        super().__init__(*self._spans)
        self._source = source
        self._indices = indices.tolist()
        self._pictures: dict[int, list[np.ndarray]] = {}
        self._columns: dict[int, dict[str, object]] = {}

    def prepare(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            try:
                self._pictures[row], self._columns[row] = self._source.read(self._indices[row])
            except BadSample as problem:
                self.failures[row] = str(problem)
                continue
            for span, data in zip(self._spans, self._pictures[row], strict=True):
                point_at(span, row, data)

    def release(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            self._pictures.pop(row, None)

    def columns(self, rows: np.ndarray) -> Columns:
        items = [self._columns[row] for row in rows.tolist()]
        kind, shape = self._source.label_form or ("i", ())
        labels = np.array([i["label"] for i in items], np.float32 if kind == "f" else np.int64)
        fields = {name: collated([item[name] for item in items]) for name in self._source.fields}
        return {"label": labels.reshape(len(items), *shape), **fields}
