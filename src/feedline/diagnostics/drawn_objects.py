"""Draws an image's boxes, keypoints and instance masks on a picture of it."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from feedline.datasets.schema import ObjectSchema

Colour = tuple[int, ...]

_MASK_OPACITY = 110  # of 255
_DOT = 1.5  # the radius of a keypoint, in pixels
# The colours of the first and the second keypoint of a left and right pair, and of the others.
_FIRST, _SECOND, _UNPAIRED = "#00e5ff", "#ff2bd6", "white"


def draw_objects(
    picture: Image.Image,
    objects: Mapping[str, np.ndarray],
    size: tuple[int, int],
    colours: list[Colour],
    schema: ObjectSchema,
) -> None:
    """`objects` is an entry of `batch["objects"]`, for an image of this width and height."""
    scale = np.divide(picture.size, size)
    for mask, colour in zip(objects.get("masks", ()), colours, strict=False):
        cover = Image.fromarray(mask * np.uint8(_MASK_OPACITY))
        picture.paste(colour, mask=cover.resize(picture.size, Image.Resampling.BILINEAR))
    pen = ImageDraw.Draw(picture)
    for box, colour, crowd in zip(objects["boxes"], colours, objects["iscrowd"], strict=True):
        left, top, right, bottom = (box * np.tile(scale, 2)).round().tolist()
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        pen.rectangle(corners, outline=colour)
        if crowd:
            pen.line(corners, colour)
    for keypoints in objects.get("keypoints", ()):
        for number, (x, y, visibility) in enumerate((keypoints * [*scale, 1]).tolist()):
            partner = schema.flip_order[number] if schema.flip_order else number
            colour_name = (
                _UNPAIRED if partner == number else _FIRST if number < partner else _SECOND
            )
            if visibility > 0:
                pen.circle((x, y), _DOT, colour_name)
