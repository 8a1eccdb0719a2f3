"""Fields that come from a file beside each image, as a caption in "x.txt" does for "x.jpg"."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from feedline.datasets.core.columns import Column, Columns, Values, blocks, collated
from feedline.datasets.core.fetch import LooseFiles
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.samples import Samples, WrappedSamples
from feedline.datasets.source import Source
from feedline.datasets.views.base import View
from feedline.errors import BadSample, DataError
from feedline.formats.json_lines import is_absent
from feedline.formats.members import holds_text, member_value
from feedline.formats.names import is_caption
from feedline.formats.text import whole_text
from feedline.storage import urls
from feedline.storage.fetch import Unreadable

_MOST_BYTES = 1 << 26
_TRIED = 32  # samples, when the dataset is opened


def with_side_fields(found: Source, names: Sequence[str], root: str, args: OpenArgs) -> Source:
    """Adds fields to the images under `root`. Each must be there for at least one of a few."""
    if not names:
        return found
    source = SideFields(found, names, root, args)
    tried = np.unique(np.linspace(0, len(found) - 1, _TRIED).astype(np.int64))
    for name in names:
        values = source.read(name, tried)
        if all(isinstance(value, BadSample) for value in values):
            raise DataError(
                f"{found.key(0)}: {values[0]}. The other images that were tried have no readable "
                "one either. For a folder, fields= names the extensions of files beside the "
                "images, such as 'txt', or the columns of its metadata table."
            )
    return source


class SideFields(View):
    """The files are read with their samples, so a missing one fails that sample alone."""

    def __init__(self, inner: Source, names: Sequence[str], root: str, args: OpenArgs) -> None:
        super().__init__(inner)
        self.names, self.fields = tuple(names), (*inner.fields, *names)
        self._encoding = args.options.get("encoding")
        # Keys leave out any credentials that the folder's URL has.
        self._root, self._public_root = root, urls.public(root)
        self._remote = LooseFiles(args.storage) if urls.is_url(root) else None

    def samples(self, indices: np.ndarray) -> Samples:
        return _SideSamples(self, indices)

    def column(self, name: str) -> Column:
        if name not in self.names:
            return self.inner.column(name)
        values = []
        for rows in blocks(len(self)):
            values += self.read(name, rows)
        for index, value in enumerate(values):
            if isinstance(value, BadSample):
                raise DataError(f"{self.key(index)}: {value}. Correct it, or remove the image.")
        return _gathered(values)

    def read(self, name: str, indices: np.ndarray) -> list[object]:
        """The field's value for each sample, or else a `BadSample`."""
        extension = name.partition(":")[0].removeprefix(".")
        paths = [f"{self.key(i).rpartition('.')[0]}.{extension}" for i in indices.tolist()]
        if self._remote is None:
            contents = list(map(_local_bytes, paths))
        else:
            whole = [path.replace(self._public_root, self._root, 1) for path in paths]
            with closing(self._remote.fetch(whole)) as fetch:
                taken = fetch.take(0, len(whole))
            contents = [data if isinstance(data, Unreadable) else bytes(data) for data in taken]
        return [self._value(name, *file) for file in zip(paths, contents, strict=True)]

    def _value(self, name: str, path: str, data: bytes | Unreadable) -> object:
        try:
            if isinstance(data, Unreadable):
                raise OSError(data.cause)
            value = self._text(data) if holds_text(name) else member_value(name, data)
            if is_absent(value) and is_caption(key := name.partition(":")[2]):
                raise ValueError(f"its {key!r} has no value")
            return value
        except Exception as error:  # NumPy's parser raises many kinds
            return BadSample(f"its side file {path} cannot be read ({str(error).rstrip('.')})")

    def _text(self, data: bytes) -> str:
        """The same text whichever editor saved it."""
        text = whole_text(data, "its text", self._encoding)
        return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _local_bytes(path: str) -> bytes | Unreadable:
    try:
        with open(path, "rb") as file:
            size = file.seek(0, 2)
            if size > _MOST_BYTES:
                return Unreadable(f"it is larger than the limit of {_MOST_BYTES:,} bytes")
            file.seek(0)
            return file.read(size)
    except OSError as error:
        return Unreadable(str(error.strerror))


def _gathered(values: list[object]) -> Values:
    """Arrays always stay a list, since their shapes may differ in a later batch."""
    return values if any(isinstance(value, np.ndarray) for value in values) else collated(values)


class _SideSamples(WrappedSamples):
    def __init__(self, source: SideFields, indices: np.ndarray) -> None:
        super().__init__(source.inner.samples(indices))
        self.needs_preparing, self._source, self._indices = True, source, indices
        self._values: dict[str, dict[int, object]] = {name: {} for name in source.names}

    def prepare(self, start: int, stop: int) -> None:
        if self._inner.needs_preparing:
            self._inner.prepare(start, stop)
        for name, values in self._values.items():
            for row, value in enumerate(self._source.read(name, self._indices[start:stop]), start):
                if isinstance(value, BadSample):
                    self.failures.setdefault(row, str(value))
                values[row] = value

    def columns(self, rows: np.ndarray) -> Columns:
        return self._inner.columns(rows) | {
            name: _gathered([values[row] for row in rows.tolist()])
            for name, values in self._values.items()
        }
