"""Maps a batch's boxes and points all at once, on the host, whichever device made its pixels."""

from collections.abc import Sequence

import numpy as np

from feedline.datasets.schema import Coordinates
from feedline.plan.placement import map_boxes, map_points


def mapped_coordinates(
    coordinates: Coordinates, stored: Sequence[object] | np.ndarray, placements: np.ndarray
) -> list[object]:
    """Takes an array for each source, and a placement for each of its views.

    Returns float32 arrays of the same shapes. With several views, each has those as a first axis.
    """
    width, mapping = (4, map_boxes) if coordinates.kind == "boxes" else (2, map_points)
    arrays = [np.reshape(np.asarray(values, np.float64), (-1, width)) for values in stored]
    if not arrays:
        return []
    counts, joined = [len(array) for array in arrays], np.concatenate(arrays)
    views = [mapping(joined, view) for view in np.repeat(placements, counts, axis=0).T]
    mapped = views[0] if len(views) == 1 else np.stack(views)
    return [*np.split(mapped.astype(np.float32), np.cumsum(counts)[:-1], axis=-2)]
