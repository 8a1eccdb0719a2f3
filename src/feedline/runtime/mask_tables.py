"""A job's mask tables in the form that kernels read, and words for a mask that they refuse."""

import hashlib

import numpy as np

from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.samples import Samples
from feedline.errors import BadSample
from feedline.jit.kernel import address_of
from feedline.ops.masks import TABLE


class RowTables:
    """`address` is that of an int64 for each row, which is the address of its `TABLE` or 0."""

    def __init__(self, samples: Samples) -> None:
        self._tables = samples.mask_tables
        self.address = 0
        if self._tables:
            self._records = np.array([_record(table) for table, _ in self._tables], TABLE)
            self._by_row = np.zeros(len(samples.layers[0]), np.int64)
            for number, (_, rows) in enumerate(self._tables):
                self._by_row[rows] = address_of(self._records[number:])
            self.address = address_of(self._by_row)

    def refusal(self, row: int, mask: np.ndarray) -> BadSample:
        """Why a row's mask, [H, W, C], could not be turned into ids."""
        table = next((table for table, rows in self._tables if row in rows), None)
        if mask.shape[2] == 3 and not (table and (table.by_colour or table.by_brightness)):
            colours = mask[(mask != mask[..., :1]).any(axis=2)]
            if len(colours):
                return BadSample(
                    f"its mask holds colours, such as {tuple(colours[0].tolist())}, and not class "
                    "ids (give the dataset a colour table with map_masks)"
                )
        assert table is not None
        keys = table.keys_in(mask if table.by_colour else mask.max(axis=2))
        return BadSample(table.explain(np.unique(keys[table.find(keys) < 0]).tolist()))


def _record(table: MaskTable) -> tuple[object, ...]:
    settings = table.default, table.by_colour, table.by_brightness
    content = repr(settings).encode() + table.keys.data + table.ids.data
    return (
        address_of(table.keys),
        address_of(table.ids),
        len(table.keys),
        table.default,
        table.by_colour,
        table.by_brightness,
        1 if max(table.ids.max(), table.default) < 256 else 4,
        int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True),
        table.find(np.arange(256)),
    )
