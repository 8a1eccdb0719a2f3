"""A field's values: numbers in an array, text in `Texts`, anything else in a list."""

import re
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from feedline.datasets.core.texts import Texts
from feedline.formats.lists import INTEGER, is_formula_error, is_missing, is_number

Column = np.ndarray | Texts | list[Any]

_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_CODE = re.compile(r"0\d+|\d{19,}")  # digits that a number would not keep


def take(column: Column | Sequence[Any], indices: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column[indices]
    if isinstance(column, Texts):
        return column.take(indices)
    return [column[i] for i in indices.tolist()]


def collated(values: Sequence[Any] | np.ndarray) -> np.ndarray | list[Any]:
    """An array of numbers, or of arrays of one shape; or else a list."""
    if isinstance(values, np.ndarray):
        return values if values.dtype.kind in "biuf" else collated(values.tolist())
    numeric = all(isinstance(v, Number) or hasattr(v, "__array__") for v in values)
    if numeric and len({getattr(value, "shape", ()) for value in values}) == 1:
        stacked = np.array([np.asarray(value) for value in values])
        if stacked.dtype.kind in "biuf":
            return stacked
    return list(values)


def filled(values: Sequence[Any] | np.ndarray) -> Sequence[Any] | np.ndarray:
    """A table's column in which a missing number is NaN, and missing text is empty."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    kinds = set(map(type, values)) - {type(None)}
    if kinds and (kinds == {str} or all(issubclass(kind, Number) for kind in kinds)):
        missing = "" if kinds == {str} else np.nan
        return [missing if value is None else value for value in values]
    return values


def typed(cells: Texts) -> np.ndarray | Texts:
    """A text table's column, as numbers if it holds only those. Missing ones then become NaN."""
    numeric = all(
        (is_number(c) and not _CODE.fullmatch(c)) or _is_gap(c) or _INFINITY.fullmatch(c)
        for c in cells
    )
    if not (numeric and any(map(is_number, cells))):
        return cells
    if all(map(INTEGER.fullmatch, cells)):
        return np.fromiter(map(int, cells), np.int64, len(cells))
    return np.fromiter((np.nan if _is_gap(c) else float(c) for c in cells), np.float64, len(cells))


def _is_gap(cell: str) -> bool:
    return is_missing(cell) or is_formula_error(cell) or cell == "None"


def concatenated(parts: Sequence[Column]) -> np.ndarray | list[Any]:
    if all(isinstance(part, np.ndarray) for part in parts) and (
        len({np.shape(part)[1:] for part in parts}) == 1  # type: ignore[arg-type]
    ):
        return np.concatenate(parts)  # type: ignore[arg-type]
    return [value for part in parts for value in part]
