"""Parts of a batch that are delivered as a list with an entry for each image.

Until then they are a few large arrays, so that each goes to its device in one copy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

from feedline.runtime.batches import Array


@dataclass(frozen=True)
class ObjectLists:
    """Objects that are to be divided among their images, once each array is on its device."""

    columns: dict[str, Array]  # Masks lie end to end, since their sizes differ.
    counts: list[int]
    sizes: list[list[int]]
    image_ids: list[int]

    def divided(self) -> list[dict[str, object]]:
        edges = [*pairwise(accumulate(self.counts, initial=0))]
        columns = [(name, values) for name, values in self.columns.items() if name != "masks"]
        images: list[dict[str, object]] = [
            {name: values[start:stop] for name, values in columns} | {"image_id": image_id}
            for (start, stop), image_id in zip(edges, self.image_ids, strict=True)
        ]
        if (masks := self.columns.get("masks")) is not None:
            start = 0
            for image, count, (height, width) in zip(images, self.counts, self.sizes, strict=True):
                stop = start + count * height * width
                image["masks"], start = masks[start:stop].reshape(count, height, width), stop
        return images


@dataclass(frozen=True)
class ImageList:
    """Images or masks of any sizes, each of which fills the start of its row of one array."""

    rows: Array
    shapes: list[tuple[int, ...]]

    def divided(self) -> list[Array]:
        flat = self.rows.reshape(len(self.rows), math.prod(self.rows.shape[1:]))
        return [flat[i, : math.prod(shape)].reshape(shape) for i, shape in enumerate(self.shapes)]


def divided(values: object) -> object:
    """Turns either of the classes above into its list, for one output or for several."""
    if isinstance(values, list):
        return [*map(divided, values)]
    return values.divided() if isinstance(values, ObjectLists | ImageList) else values


def each_array(values: object, change: Callable[[Any], Any]) -> Any:
    """Changes every array in a value of a batch, in whichever form it holds them."""
    if isinstance(values, ObjectLists):
        return replace(values, columns=each_array(values.columns, change))
    if isinstance(values, ImageList):
        return replace(values, rows=change(values.rows))
    if isinstance(values, dict):
        return {name: each_array(part, change) for name, part in values.items()}
    if isinstance(values, list):
        return [each_array(part, change) for part in values]
    return change(values)
