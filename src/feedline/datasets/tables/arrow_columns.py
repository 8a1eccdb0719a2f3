"""The image, label and field columns of an Arrow table, as Hugging Face lays them out."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from feedline.datasets.core.columns import Column, TextsBuilder, Values
from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import LayoutOptions, OpenArgs
from feedline.datasets.description import described
from feedline.datasets.files.source import Files
from feedline.datasets.labels.parse import Place, as_classes, labels_of
from feedline.datasets.schema import IMAGE, MASK, TARGET, Schema
from feedline.datasets.source import Source
from feedline.datasets.tables.open import open_columns
from feedline.errors import ConfigError, DataError
from feedline.formats.names import IMAGE_COLUMNS, likeliest
from feedline.formats.parquet import is_binary, is_text

ARGUMENTS = ("split", "image", "label", "mask", "target", "fields", "label_kind", "check")

_IMAGES = ("image", "img", "pixel_values", "jpg", "png", "webp")
_LABELS = ("label", "labels", "cls")


def named_files(
    name: str,
    paths: Sequence[Sequence[str | None]],
    labels: Labels,
    fields: Mapping[str, Column],
    args: OpenArgs,
) -> Files:
    """Opens a table whose rows name files. `paths` has a column of them for each layer."""
    has_target = args.target is not None
    columns = ["image", "mask"][: len(paths) - has_target] + ["target"] * has_target
    mask, target = "mask" if "mask" in columns else False, "target" if has_target else None
    plain = OpenArgs(None, args.root, image="image", label=False, mask=mask, target=target)
    options: LayoutOptions = {"check": args.options.get("check", True)}
    plain = replace(plain, cache=args.cache, storage=args.storage, options=options)
    found = open_columns(name, columns, list(paths), plain)
    assert isinstance(found, Files)
    return type(found)(found.images, args.storage, labels, found.others, fields)


@dataclass(frozen=True)
class Choice:
    """The columns of a table that play each role."""

    schema: Schema
    pixels: tuple[str, ...]  # the column of each layer
    label: str | None
    classes: Sequence[str]
    label_kind: str | None
    fields: tuple[str, ...]
    categorical: bool = False  # whether the label column's dictionary lists the classes

    @property
    def small(self) -> list[str]:
        """The columns that are held in memory."""
        return list(dict.fromkeys(name for name in (self.label, *self.fields) if name))


def choose_columns(schema: pa.Schema, args: OpenArgs, place: str) -> Choice:
    """Takes the columns that the arguments name, or else the usual ones that the table has."""
    features = _features(schema)
    named_target = TARGET.name if args.target is True else args.target
    images = [field.name for field in schema if _holds_bytes(field.type)]
    if not images:  # a table of paths
        texts = [field.name for field in schema if is_text(field.type)]
        images = [name for name in texts if name in (args.image, args.mask, named_target)]
        images += likeliest(texts, IMAGE_COLUMNS[:1]) if args.image is None else []

    def choose(argument: str, given: object, usual: Sequence[str], others: list[str]) -> str | None:
        if given is False:
            return None
        if given is None:
            fitting = [name for name in usual if name in schema.names][:1] or others
            if len(fitting) > 1:
                raise DataError(f"{place} has the columns {fitting}. Choose one with {argument}=.")
            return fitting[0] if fitting else None
        if not isinstance(given, str):
            raise ConfigError(f"Here {argument}= names a column; it cannot be {given!r}.")
        if given not in schema.names:
            raise DataError(
                f"{place} has no column {given!r}; its columns are {schema.names}. "
                f"Name one of them in {argument}=."
            )
        return given

    target = choose("target", named_target, (), [])
    mask = choose("mask", args.mask, [n for n in _LABELS if n in images and n != target], [])
    candidates = [name for name in images if name not in (mask, target)]
    image = choose("image", args.image, [n for n in _IMAGES if n in candidates], candidates)
    if image is None or not {image, mask or image, target or image} <= set(images):
        raise DataError(
            f"{place} has no such column of images or their paths; its columns are {schema.names}. "
            "Name it in image=, mask= or target=."
        )
    named = [name for name in schema.names if _class_names(features.get(name))]
    label = choose("label", args.label, [n for n in _LABELS if n not in images], named)
    classes = _class_names(features.get(label))
    kind = args.options.get("label_kind")
    several = classes and label and pa.types.is_nested(schema.field(label).type)
    for name in args.fields or ():
        choose("fields", name, (), [])
    layers = {
        layer: name for layer, name in {IMAGE: image, MASK: mask, TARGET: target}.items() if name
    }
    categorical = not (kind or classes or args.classes) and label in _categoricals(schema)
    kind = kind or ("set" if several else None)
    return Choice(
        Schema(tuple(layers)),
        tuple(layers.values()),
        label,
        classes,
        kind,
        args.fields or (),
        categorical,
    )


def stated_classes(schema: pa.Schema, label: str | None, part: str | None = None) -> list[str]:
    """The names of a column's classes, or of those in one part of its structs."""
    feature = _features(schema).get(label)
    while part and isinstance(feature, list | dict) and feature:
        if isinstance(feature, dict) and part in feature:
            return _class_names(feature[part])
        feature = feature[0] if isinstance(feature, list) else feature.get("feature")
    return _class_names(feature)


def with_categories(choice: Choice, table: pa.Table) -> Choice:
    """Takes the classes from a column that pandas wrote from a Categorical."""
    if not (choice.categorical and pa.types.is_dictionary(table[choice.label].type)):
        return choice
    lists = {tuple(c.dictionary.to_pylist()) for c in table[choice.label].chunks if len(c)}
    classes = as_classes(lists.pop()) if len(lists) == 1 else None
    return replace(choice, classes=classes, label_kind="name") if classes else choice


def described_by(source: Source, choice: Choice) -> Source:
    """Notes in the source's description which column its labels came from."""
    if choice.categorical and choice.classes:
        described(source, earlier="label_kind='name'")
    words = f"the column {choice.label!r}" if choice.label else ""
    return described(source, labels=words, has_all_classes=bool(choice.classes))


def read_labels(table: pa.Table, count: int, choice: Choice, place: Place) -> Labels:
    if choice.label is None:
        return Labels.none(count)
    labels = labels_of(
        _values(table[choice.label]), place, choice.label_kind, choice.classes or None
    )
    classes = choice.classes or labels.classes
    return Labels(labels.values, classes, len(classes) or labels.class_count, labels.starts)


def read_fields(table: pa.Table, choice: Choice) -> dict[str, Column]:
    """Missing text is empty, and missing numbers are NaN."""
    columns: dict[str, Column] = {}
    for name in choice.fields:
        column = table[name]
        if getattr(column.type, "extension_name", "") == "arrow.json":
            columns[name] = [json.loads(text or "null") for text in column.to_pylist()]
        elif is_text(column.type):
            texts = TextsBuilder()
            for chunk in column.chunks:
                texts.extend(text or "" for text in chunk.to_pylist())
            columns[name] = texts.finish()
        elif _is_number(column.type):
            columns[name] = column.to_numpy()
        else:
            columns[name] = _values(column)
    return columns


def _values(column: pa.ChunkedArray) -> Values:
    """An array if the cells are numbers, or lists of as many numbers; otherwise a list."""
    if _is_number(column.type) and not column.null_count:
        return column.to_numpy()
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    if isinstance(column.type, kinds) and _is_number(column.type.value_type):
        lengths = pc.list_value_length(column).unique().to_pylist()
        if len(lengths) == 1 and lengths[0]:
            return pc.list_flatten(column).to_numpy().reshape(len(column), -1)
    return column.to_pylist()


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return is_binary(kind)


def _categoricals(schema: pa.Schema) -> list[str]:
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return [column["name"] for column in columns if column["pandas_type"] == "categorical"]


def _features(schema: pa.Schema) -> dict[str | None, object]:
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _class_names(feature: object) -> list[str]:
    """The names in a `ClassLabel` feature, or in a list of them."""
    if isinstance(feature, list) and len(feature) == 1:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return [str(name) for name in feature.get("names") or ()]
    return _class_names(feature.get("feature"))
