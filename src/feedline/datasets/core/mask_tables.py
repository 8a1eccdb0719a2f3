"""Tables that turn a mask's stored values, or its colours, into class ids."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from feedline.errors import BadSample, ConfigError

ABSENT = -1
LARGEST_ID = 65535

# From a mask's values, or from its (red, green, blue) colours, to class ids.
MaskMapping = Mapping[int, int] | Mapping[tuple[int, int, int], int]


@dataclass(frozen=True, eq=False)
class MaskTable:
    """`keys[i]` becomes `ids[i]`, and anything else `default`. An `ABSENT` id is an error."""

    keys: np.ndarray  # sorted int32: values, or colours as red << 16 | green << 8 | blue
    ids: np.ndarray  # int32
    default: int
    by_colour: bool  # whether the mask is decoded as RGB, a palette's colours too
    by_brightness: bool = False  # whether a colour has the value of its brightest channel

    @classmethod
    def of(cls, mapping: MaskMapping, default: int | None = None) -> "MaskTable":
        if not mapping:
            raise ConfigError("The mask table is empty. Map each value or colour to a class id.")
        by_colour = not isinstance(next(iter(mapping)), Integral)
        pairs = sorted(
            (_colour(key) if by_colour else _id(key), _id(value)) for key, value in mapping.items()
        )
        keys, ids = np.array(pairs, np.int32).T.copy()
        return cls(keys, ids, ABSENT if default is None else _id(default), by_colour)

    @classmethod
    def of_threshold(cls, threshold: int) -> "MaskTable":
        """Values below it become 0, and others 1.

        The table takes colours too, since lossy compression tints black and white.
        """
        return replace(cls.of(dict.fromkeys(range(threshold), 0), 1), by_brightness=True)

    def then(self, later: "MaskTable") -> "MaskTable":
        """This table followed by another."""
        if later.by_colour:
            raise ConfigError("These masks are class ids already, so a colour table cannot apply.")
        default = self.default if self.default == ABSENT else int(later.find(self.default))
        return replace(self, ids=later.find(self.ids), default=default)

    def find(self, keys: np.ndarray | int) -> np.ndarray:
        """The id of each key."""
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.ids[at], np.int32(self.default))

    def keys_in(self, mask: np.ndarray) -> np.ndarray:
        keys = mask.astype(np.int32)
        return keys[..., 0] << 16 | keys[..., 1] << 8 | keys[..., 2] if self.by_colour else keys

    def apply(self, mask: np.ndarray) -> np.ndarray:
        """The int32 ids of a mask of values, or of colours `[H, W, 3]`."""
        keys = self.keys_in(mask)
        ids = self.find(keys)
        if (ids == ABSENT).any():
            raise BadSample(self.explain(np.unique(keys[ids == ABSENT]).tolist()))
        return ids

    def explain(self, absent: list[int]) -> str:
        """Words for keys that a mask has and the table lacks."""
        shown = [tuple(key.to_bytes(3)) if self.by_colour else key for key in absent[:8]]
        return (
            f"its mask has the {'colours' if self.by_colour else 'values'} {shown}, "
            "which the mask table lacks (add them, or give map_masks a default=)"
        )


def _id(value: object) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) <= LARGEST_ID:
        raise ConfigError(f"A mask table has {value!r}, where it needs a whole 0 to {LARGEST_ID}.")
    return int(value)


def _colour(value: object) -> int:
    parts = value if isinstance(value, tuple) else ()
    if len(parts) != 3 or not all(isinstance(p, Integral) and 0 <= int(p) < 256 for p in parts):
        raise ConfigError(
            f"A mask table has {value!r}, where it needs a colour such as (0, 0, 255)."
        )
    return int.from_bytes(bytes(map(int, parts)))
