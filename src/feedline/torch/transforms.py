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
    """A torchvision-style transform that returns a list with several views of one image.

    It works in any loader. As the last transform of a dataset that Feedline's `DataLoader` knows,
    it runs on that loader's threads, which a script's own class for views cannot do.

    Args:
        *transforms: Two or more transforms, one for each view.

    Example:
        ```python
        from torchvision import datasets, transforms
        from feedline.torch import DataLoader, Views

        view = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
        loader = DataLoader(datasets.ImageFolder("photos", Views(view, view)), batch_size=64)
        ```
    """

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
    """A torchvision-style transform for Pillow's `ImageFilter.GaussianBlur`, as in DINO and MoCo.

    It takes a Pillow image and works in any loader. Unlike a script's own class for this blur, it
    can run on the threads of Feedline's `DataLoader`.

    Args:
        radius: The standard deviation in pixels, or a (low, high) range to draw it from.

    Example:
        ```python
        from torchvision import transforms
        from feedline.torch import PillowBlur

        blur = transforms.RandomApply([PillowBlur((0.1, 2.0))], p=0.5)
        ```
    """

    def __init__(self, radius: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.radius = T.PillowBlur(radius).radius

    def __call__(self, image: Image.Image) -> Image.Image:
        ends = torch.as_tensor(self.radius, dtype=torch.float64, device="cpu").flatten().tolist()
        radius = torch.empty((), dtype=torch.float64, device="cpu").uniform_(ends[0], ends[-1])
        return image.filter(ImageFilter.GaussianBlur(radius.item()))

    def __repr__(self) -> str:
        return f"PillowBlur({self.radius!r})"
