"""Objects in a column of any layout that has fields: Hugging Face, Parquet, TFRecords and tars."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.dataset import Dataset
from feedline.datasets.description import description_of
from feedline.datasets.objects.annotations import Annotations, annotated, read_once
from feedline.datasets.objects.arrays import Objects
from feedline.datasets.objects.cells import BOX_KEYS, LABEL_KEYS, CellReader
from feedline.datasets.objects.options import Wanted
from feedline.datasets.objects.tables import CELL_COLUMNS
from feedline.datasets.objects.tfrecords import read_records
from feedline.datasets.open import recognise
from feedline.datasets.records.shard_files import container_of, find_shards
from feedline.datasets.records.sharded import sets_in
from feedline.datasets.records.tfrecords import TFRecords
from feedline.datasets.source import Source, digest
from feedline.datasets.tables.open import as_sequence
from feedline.datasets.views.base import View
from feedline.errors import ConfigError, DataError, SampleError
from feedline.formats.recognition import PARQUET
from feedline.storage import urls
from feedline.storage.stat import Stat

_ROWS_COMPARED = 32
_ROW_FOR_EACH_BOX = (
    "A table with a row for each box is read from a CSV file, or from a DataFrame without fields=, "
    "as in open(pandas.read_parquet(path), boxes=True, root=images)."
)


def open_given(args: OpenArgs) -> Source:
    """Images in any layout, with a value in `boxes=` for each."""
    images = _images(replace(args, objects=Wanted(boxes=False)))
    cells = as_sequence(args.objects.boxes, "boxes=")
    if len(cells) != len(images):
        raise ConfigError(
            f"boxes= has {len(cells):,} values for {len(images):,} images. Give one for each."
        )
    reader = CellReader(args.objects, "boxes[{}]".format, ())
    for image, cell in enumerate(cells):
        reader.add(image, image, cell)
    found = reader.finish(len(images), "boxes=")
    return annotated(images, found, args.objects, description_of(images).layout, "boxes=")


def open_column(args: OpenArgs) -> Source:
    """Images in any layout, with the column that `boxes=` names, or else the usual one."""
    images = _images(args)
    if images.schema.objects is not None:  # `pack` wrote them
        return images
    files = [file for shards in sets_in(images) for file in shards.files]
    if files and args.options.get("counts") is not False:  # every record is about to be read
        images = _images(args := replace(args, options=args.options | {"counts": False}))
    files = files or find_shards(args)[0]  # Parquet that only names its images
    records = _records_in(images)
    if records is not None and len(records) == len(images):
        origin = f"the features of {urls.public(files[0].path)}"
        read = partial(read_records, records, args)
    else:
        origin = (
            f"the column {args.objects.column!r}" if args.objects.column else "its column of boxes"
        )
        read = partial(_read_column, files, args)
    key = ("column", images.identity, images.fingerprint(), args.label)
    found = read_once(read, key, files, args) if files else read()
    return annotated(images, found, args.objects, description_of(images).layout, origin)


def _images(args: OpenArgs, fields: tuple[str, ...] | None = None) -> Source:
    """The data without labels, since `label=` and `classes=` are about the objects."""
    return recognise(replace(args, label=False, classes=None, fields=fields or args.fields))


def _records_in(source: Source) -> TFRecords | None:
    while isinstance(source, View):
        source = source.inner
    return source if isinstance(source, TFRecords) else None


def _read_column(files: Sequence[Stat], args: OpenArgs) -> Annotations:
    if not (args.label is None or args.label is False or isinstance(args.label, str)):
        raise ConfigError("With boxes=, label= names the column that has their classes.")
    column, source = _first_field(
        [args.objects.boxes] if args.objects.column else CELL_COLUMNS, args
    )
    cells, labels, beside = source.column(column), None, None
    if args.label:
        beside, labels = args.label, _images(args, (args.label,)).column(args.label)
    elif args.label is None and column in BOX_KEYS:
        with suppress(DataError):
            beside, labelled = _first_field(LABEL_KEYS, args)
            labels = labelled.column(beside)
    classes = _stated_classes(files, column, beside, args)
    reader = CellReader(replace(args.objects, boxes=column), lambda _: f"its {column!r}", classes)
    for image in np.flatnonzero(~source.faulty()).tolist():
        reader.add(image, image, cells[image], None if labels is None else labels[image])
    found = reader.finish(len(source), f"The column {column!r}")
    _refuse_row_for_each_box(source, found.objects)
    return found


def _refuse_row_for_each_box(source: Source, objects: Objects) -> None:
    """Each such row would be a sample that lacks most of its image's objects."""
    images: list[str | bytes] = [*source.relative_keys(np.arange(len(source)))]
    if objects.counts.max(initial=0) == 1:  # Rows that hold their images have keys of their own.
        for row in range(min(len(source), _ROWS_COMPARED)):
            with suppress(SampleError):
                if isinstance(stored := Dataset(source)[row]["image"], bytes):
                    images[row] = digest(stored)
    firsts: dict[str | bytes, int] = {}
    for row, image in enumerate(images):
        if (first := firsts.setdefault(image, row)) == row:
            continue
        one, other = objects.take(np.array([first])), objects.take(np.array([row]))
        if not (
            np.array_equal(one.boxes, other.boxes) and np.array_equal(one.labels, other.labels)
        ):
            raise DataError(
                f"{source.key(row)} has its objects in several rows. {_ROW_FOR_EACH_BOX} Rows "
                "that hold the image itself must be grouped first, with a list of boxes in each."
            )


def _first_field(names: Sequence[str], args: OpenArgs) -> tuple[str, Source]:
    """The first of these columns that the data has, and the data with it as a field."""
    for name in names:
        with suppress(DataError, ConfigError):
            return name, _images(args, (name,))
    try:
        return names[0], _images(args, (names[0],))
    except DataError as error:
        cause = str(error).replace("in fields=", "in boxes=")
        raise DataError(f"No column of boxes was found. {_ROW_FOR_EACH_BOX} {cause}") from None
    except ConfigError:  # the layout has no fields
        raise DataError("The images come with no table, and so with no boxes.") from None


def _stated_classes(
    files: Sequence[Stat], column: str, beside: str | None, args: OpenArgs
) -> list[str]:
    """The names in Hugging Face's `ClassLabel`, inside the column or else in one beside it."""
    if files and container_of(files[0], args.storage).kind == PARQUET:
        from feedline.formats import parquet

        with parquet.opened(args.storage.blob(files[0], copied=False), files[0].size) as file:
            schema = file.schema_arrow
    elif "datasets" in sys.modules:
        from feedline.datasets.tables.hugging_face import chosen_dataset

        if (dataset := chosen_dataset(args)) is None:
            return []
        schema = dataset.features.arrow_schema
    else:
        return []
    from feedline.datasets.tables.arrow_columns import stated_classes

    found = [stated_classes(schema, column, key) for key in LABEL_KEYS]
    return stated_classes(schema, beside) if beside else next(filter(None, found), [])
