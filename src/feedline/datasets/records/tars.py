"""WebDataset tars, and tars of class folders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import partial

import numpy as np

from feedline.datasets.core.columns import Texts, Values, collated
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.listed import Labels, Listed
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.files import side_files
from feedline.datasets.files.trees import BY_FOLDER, BY_PARENT
from feedline.datasets.records.shard_index import scan_shards
from feedline.datasets.records.source import OPTIONS, Shards
from feedline.datasets.records.tar_folders import TarFolders
from feedline.datasets.records.tar_index import MASK_BESIDE, image_names, scan
from feedline.datasets.records.tar_samples import USUAL_LABEL, Wanted
from feedline.datasets.schema import IMAGE, TARGET, Schema
from feedline.datasets.source import Description, Source
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats import tar
from feedline.formats.members import extension_of, member_value
from feedline.formats.recognition import TAR
from feedline.storage import urls
from feedline.storage.copies import Bytes
from feedline.storage.stat import Stat

_ARGUMENTS = (
    "root",
    "split",
    "image",
    "label",
    "mask",
    "target",
    "fields",
    "exclude",
    "hidden",
    *OPTIONS,
)


def open_shards(files: Sequence[Stat], args: OpenArgs) -> Source:
    args.allow("tars", *_ARGUMENTS)
    args = replace(args, target=TARGET.name) if args.target is True else args
    for argument in ("image", "label", "mask", "target"):
        given = getattr(args, argument)
        if not (given is None or given is False or isinstance(given, str)):
            raise ConfigError(f"For tars, {argument}= names an extension; it cannot be {given!r}.")
    member = None if args.label in (BY_FOLDER, BY_PARENT) else args.label
    wanted = Wanted(
        images=tuple(map(extension_of, args.image.split(";"))) if args.image else (),
        label=USUAL_LABEL if args.label is None else member or None,
        label_optional=args.label is None,
        mask=extension_of(args.mask) if args.mask else None,
        target=extension_of(args.target) if args.target else None,
        fields=args.fields or (),
        finds_masks=args.mask is None and args.image is None and args.target is None,
        as_files=args.label in (None, BY_FOLDER)
        and not (args.image or args.mask or args.target or args.fields),
        exclude=args.exclude,
        hidden=bool(args.options.get("hidden")),
    )
    indexes = scan_shards(files, args, TAR, astuple(wanted), partial(scan, wanted))
    if any(index["masks_beside"] for index in indexes):
        _refuse_some_without_masks(files, indexes)
        wanted = replace(wanted, mask=MASK_BESIDE)
    if not any(len(index["offsets"]) for index in indexes) and indexes[0]["hidden"]:
        raise DataError(
            f"{urls.public(files[0].path)} holds images only in hidden folders. "
            "To take them, pass hidden=True."
        )
    notes = _notes(files, indexes)
    folders = TarFolders(files, indexes, args, open_shards)
    tars = Tars(files, indexes, wanted, args)
    if (labels := folders.labels(tars.faulty())) is not None:
        tars.label_by(labels)
    elif tars.class_count != 0:
        described(tars, labels=f"the member .{wanted.label}")
    return described(
        folders.chosen_from(tars), *notes.left_out, unused=notes.unused, earlier=notes.earlier
    )


def _refuse_some_without_masks(files: Sequence[Stat], indexes: Sequence[Stored]) -> None:
    paths = {index["masks_beside"]: file.path for file, index in zip(files, indexes, strict=True)}
    if len(paths) > 1:
        raise DataError(
            f"{urls.public(paths[True])} has a mask beside each image, and "
            f"{urls.public(paths[False])} has not. Pass mask=False to take every file as an image."
        )


def _notes(files: Sequence[Stat], indexes: Sequence[Stored]) -> Description:
    """What was left out, and the arguments with which version 0.1 reads these tars alike."""
    kinds: Counter[str] = Counter()
    earlier = set()
    for file, index in zip(files, indexes, strict=True):
        kinds.update(index["other_kinds"])
        if index["extra_formats"]:
            earlier.add(
                side_files.with_extra_formats(urls.public(file.path), index["extra_formats"])
            )
    left_out = []
    unused = side_files.in_words(kinds)
    if members := sorted({f".{name}" for index in indexes for name in index["unused"]}):
        unused.append(
            f"the members {abbreviate(members)}, which label=, mask=, target= or fields= can name"
        )
    if hidden := sum(index["hidden"] for index in indexes):
        left_out.append(f"members in hidden folders: {hidden:,}")
        earlier.add("hidden=True")
    for note, argument in (("masks_beside", "mask=False"), ("dotted", "label=False")):
        if any(index[note] for index in indexes):
            earlier.add(argument)
    return Description("", "", tuple(left_out), ", ".join(sorted(earlier)), tuple(unused))


class Tars(Shards):
    """Samples whose parts are tar members: the image, any mask and target, and then the fields."""

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], wanted: Wanted, args: OpenArgs
    ) -> None:
        self._packed_names = [index["names"].tobytes() for index in indexes]
        self._names: dict[int, Texts] = {}
        self.schema = Schema((IMAGE, *wanted.layers))
        self.layer_parts = range(len(self.schema.layers))
        self.field_parts = range(len(self.layer_parts), 1 + len(wanted.others))
        super().__init__(files, indexes, wanted.label or "", args)
        loadable = np.delete(self.sizes, list(self.faults), axis=0) if self.fields else self.sizes
        self._same_size = {
            name
            for name, part in zip(self.fields, self.field_parts, strict=True)
            if (loadable[:, part] == loadable[:1, part]).all()
        }

    def label_by(self, labels: Labels) -> None:
        """For labels that come from the members' folders, while the tars are being opened."""
        fields = self.fields
        Listed.__init__(self, labels)
        self.fields = fields

    def key(self, index: int) -> str:
        shard, number = self.place_of(index)
        name = self._name(shard, number)
        place = f"{name} at offset {self.offsets[index, 0]}".lstrip()
        return f"{urls.public(self.files[shard].path)}, {place}"

    def key_ending(self, shard: int, number: int) -> str:
        return f"/{self._name(shard, number)}"

    def set_unwrap(self, targets: np.ndarray, indices: np.ndarray, layer: int) -> None:
        targets["unwrap"] = tar.unwrap_member.address
        targets["context"] = self.checks[indices, layer]

    def read_fields(self, parts: list[list[Bytes]]) -> list[dict[str, object] | str]:
        return [self._fields_of(members) for members in parts]

    def gather(self, name: str, values: list[object]) -> Values:
        # Arrays of several shapes stay a list even in a batch where they happen to agree.
        ragged = name not in self._same_size and any(isinstance(v, np.ndarray) for v in values)
        return values if ragged else collated(values)

    def _name(self, shard: int, number: int) -> str:
        if shard not in self._names:
            self._names[shard] = image_names(self._packed_names[shard])
        return self._names[shard][number]

    def _fields_of(self, members: list[Bytes]) -> dict[str, object] | str:
        fields = {}
        for name, member in zip(self.fields, members, strict=True):
            try:
                fields[name] = member_value(name, bytes(member[tar.HEADER :]))
            except Exception as error:  # NumPy's parser raises many kinds
                return f"its .{extension_of(name)} member cannot be read: {error}"
        return fields
