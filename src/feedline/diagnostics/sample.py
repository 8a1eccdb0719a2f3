"""A small labelled set of JPEGs, drawn by code, about the size and weight of ImageNet's."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

SIDES = {"circle": 64, "hexagon": 6, "square": 4, "triangle": 3}
_SIZES = (500, 375), (375, 500), (500, 333), (480, 480)


def write_sample(folder: Path, count: int = 512) -> Path:
    """Fills `folder` with a class folder for each shape, and returns it."""
    generator = np.random.default_rng(0)
    grain = Image.fromarray(generator.integers(0, 24, (600, 600, 1), np.uint8).repeat(3, axis=2))
    for i in range(count):
        shape, size = list(SIDES)[i % len(SIDES)], _SIZES[i // len(SIDES) % len(_SIZES)]
        left, top = generator.integers(0, 100, 2).tolist()
        texture = grain.crop((left, top, left + size[0], top + size[1]))
        (folder / shape).mkdir(parents=True, exist_ok=True)
        picture = ImageChops.add(_scene(SIDES[shape], size, generator), texture)
        picture.save(folder / shape / f"{i:04}.jpg", quality=92, subsampling=2 * (i % 3 == 0))
    return folder


def _scene(sides: int, size: tuple[int, int], generator: np.random.Generator) -> Image.Image:
    hills = generator.integers(30, 150, (4, 5, 3), np.uint8)
    scene = Image.fromarray(hills).resize(size, Image.Resampling.BILINEAR)
    x, y = (side * generator.uniform(0.35, 0.65) for side in size)
    ImageDraw.Draw(scene).regular_polygon(
        (x, y, min(size) * generator.uniform(0.2, 0.33)),
        sides,
        rotation=generator.uniform(0, 360),
        fill=tuple(generator.permutation([230, int(generator.integers(60, 230)), 60]).tolist()),
        outline="white",
        width=4,
    )
    return scene
