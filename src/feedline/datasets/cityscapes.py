"""The official Cityscapes layout, and its table from labelIds to trainIds."""

import numpy as np

from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.files.folders import split_folder
from feedline.datasets.files.listing import is_folder, list_images, subfolders
from feedline.datasets.files.pairs import ADD_THEM, partners_of
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.files.splits import several_splits
from feedline.datasets.schema import MASK
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import MasksMapped
from feedline.errors import ConfigError, DataError
from feedline.storage.urls import public

VOID = 255

_LABEL_IDS = {
    **{"road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17},
    **{"traffic light": 19, "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23},
    **{"person": 24, "rider": 25, "car": 26, "truck": 27, "bus": 28, "train": 31},
    **{"motorcycle": 32, "bicycle": 33},
}
CLASSES = tuple(_LABEL_IDS)

# For `Dataset.map_masks`: each of the 34 labelIds, and its trainId.
TRAIN_IDS = dict.fromkeys(range(34), VOID) | {n: i for i, n in enumerate(_LABEL_IDS.values())}

_IMAGES = "leftImg8bit"


def recognise(args: OpenArgs) -> Source | None:
    root, storage = args.source, args.storage
    if not isinstance(root, str) or args.image not in (None, _IMAGES):
        return None
    if not is_folder(root, storage) or not is_folder(joined(root, _IMAGES), storage):
        return None
    kinds = [kind for kind in ("gtFine", "gtCoarse") if args.mask in (None, kind)]
    kinds = [kind for kind in kinds if is_folder(joined(root, kind), storage)]
    if not kinds:
        return None
    args.allow("Cityscapes", "split", "image", "mask")
    if args.classes not in (None, list(CLASSES)):
        raise ConfigError("Cityscapes has its own classes. Change them with map_masks().")
    splits = subfolders(joined(root, _IMAGES), storage)
    if args.split is None and not splits:
        raise DataError(f"{public(root)} has no folder such as {_IMAGES}/train. Unpack the images.")
    if args.split is None and len(splits) > 1:
        raise several_splits(public(root), splits, ADD_THEM)
    split = args.split or splits[0]
    kind = next((k for k in kinds if split in subfolders(joined(root, k), storage)), kinds[0])
    images, masks = (
        list_images(split_folder(joined(root, folder), split, storage), storage).paths
        for folder in (_IMAGES, kind)
    )
    label_ids, train_ids = _ending(masks, "_labelIds.png"), _ending(masks, "_labelTrainIds.png")
    if not len(label_ids) and not len(train_ids):
        raise DataError(f"{public(masks.root)} has no *_labelIds.png. Unpack the {kind} archive.")
    masks = partners_of(images, label_ids if len(label_ids) else train_ids, MASK)
    found: Source = Files(images, storage, others={MASK: masks})
    if len(label_ids):
        found = MasksMapped(found, MaskTable.of(TRAIN_IDS), CLASSES)
    found.classes = CLASSES
    found.masks_have_void = True
    return found


def _ending(paths: Paths, ending: str) -> Paths:
    return paths.select(np.flatnonzero([name.endswith(ending) for name in paths.names]))
