"""Transforms that self-supervised scripts write for themselves, in a form that fuses.

Called on a Pillow image, as any loader may, they run in Pillow and torchvision.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image, ImageFilter

from feedline import transforms as T
from feedline.errors import ConfigError


class Views:
    """Applies each of the transforms to the image, and gives a list of the results."""

    def __init__(self, *transforms: Callable[..., object]) -> None:
        if len(transforms) < 2 or not all(map(callable, transforms)):
            raise ConfigError(
                f"Views takes two or more transforms, as Views(a, b), not {transforms!r:.80}."
            )
        self.transforms = [*transforms]

    def __call__(self, image: object) -> list[Any]:
        return [transform(image) for transform in self.transforms]

    def __repr__(self) -> str:
        return f"Views({', '.join(map(repr, self.transforms))})"


class PillowBlur:
    """`ImageFilter.GaussianBlur`, as in DINO and MoCo: a `radius` or a range of them."""

    def __init__(self, radius: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.radius = T.PillowBlur(radius).radius

    def __call__(self, image: Image.Image) -> Image.Image:
        ends = torch.as_tensor(self.radius, dtype=torch.float64, device="cpu").flatten().tolist()
        radius = torch.empty((), dtype=torch.float64, device="cpu").uniform_(ends[0], ends[-1])
        return image.filter(ImageFilter.GaussianBlur(radius.item()))

    def __repr__(self) -> str:
        return f"PillowBlur({self.radius!r})"
