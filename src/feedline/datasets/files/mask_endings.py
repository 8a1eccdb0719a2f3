"""Tells masks from the images that they lie among, by how their names end."""

import numpy as np

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.files.pairs import masks_beside, rows_by_key
from feedline.datasets.files.source import Paths
from feedline.errors import ConfigError, DataError
from feedline.formats.names import is_image

_NAMES_SAMPLED = 64


def mask_rows(paths: Paths, args: OpenArgs) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of the images and of their masks, or None if all are images."""
    if args.mask is False:
        return None
    if args.mask is None:
        _refuse_same_stems(paths)
        return masks_beside(paths)
    if not (isinstance(args.mask, str) and is_image(args.mask)):
        raise ConfigError(f"Here mask= is an ending, such as '_mask.png', not {args.mask!r:.60}.")
    return _by_ending(paths, args.mask)


def _by_ending(paths: Paths, ending: str) -> tuple[np.ndarray, np.ndarray]:
    names = list(paths.names)
    masks = {n.removesuffix(ending): row for row, n in enumerate(names) if n.endswith(ending)}
    images = np.flatnonzero([not name.endswith(ending) for name in names])
    stems = rows_by_key([names[row].rpartition(".")[0] for row in images], paths.select(images))
    alone = [(images[row], "mask") for stem, row in stems.items() if stem not in masks]
    alone += [(row, "image") for stem, row in masks.items() if stem not in stems]
    if alone:
        raise DataError(
            f"{paths.shown(int(alone[0][0]))} has no {alone[0][1]} beside it, with mask={ending!r} "
            f"({len(alone):,} files lack their partner). Add or remove files."
        )
    return images, np.array([masks[stem] for stem in stems])


def _refuse_same_stems(paths: Paths) -> None:
    """`x.png` beside each `x.jpg` may be its mask, or a copy in another format."""
    names = paths.names.take(np.arange(min(len(paths), _NAMES_SAMPLED)))
    photos = {n.rpartition(".")[0]: n for n in names if n.lower().endswith((".jpg", ".jpeg"))}
    twins = [name for name in names if name.endswith(".png") and name[:-4] in photos]
    if len(twins) > 1 and len(twins) * 2 >= len(names) - 2:
        raise DataError(
            f"{paths.shown(names.index(photos[twins[0][:-4]]))} lies beside {twins[0]!r}, and the "
            "next photos have such a file too. If those are masks, pass mask='.png'. "
            "If they are images, pass mask=False."
        )
