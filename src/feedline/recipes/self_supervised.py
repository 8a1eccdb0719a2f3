"""Recipes that make several views of each image. `batch["image"]` is a list with one for each."""

from collections.abc import Sequence

from feedline import transforms as T
from feedline.recipes.supervised import AS_STORED, IMAGENET_MEAN, IMAGENET_STD
from feedline.transforms import arguments


def simclr(size: int = 224, *, strength: float = 1.0, blur: bool = True) -> list[T.Transform]:
    """Returns SimCLR's steps, which give two views of each image, from 0 to 1 and not normalised.

    Each view is cropped, flipped, jittered, and sometimes made grey or blurred. On CIFAR, use a
    strength of 0.5 and no blur.

    Args:
        size: The side of each view, in pixels.
        strength: The factor on the colour jitter, from 0 to 2.5.
        blur: Whether to blur half of the views.

    Example:
        ```python
        for batch in fl.Loader(fl.open("photos"), fl.recipes.simclr(), 64, shuffle=True):
            first, second = batch["image"]
        ```
    """
    strength = arguments.within("strength", strength, 0, 2.5)
    tone = 0.8 * strength
    view = [
        T.RandomResizedCrop(size, interpolation="bicubic"),
        *_flip_and_colour(T.ColorJitter(tone, tone, tone, hue=0.2 * strength)),
        *([T.RandomApply([T.GaussianBlur(size // 10 | 1)])] if blur else []),
    ]
    return [AS_STORED, T.Views(view, view), T.ToDtype("float32", scale=True)]


def dino(
    *,
    size: int = 224,
    local_size: int = 96,
    local_crops: int = 8,
    global_scale: Sequence[float] = (0.4, 1.0),
    local_scale: Sequence[float] = (0.05, 0.4),
) -> list[T.Transform]:
    """Returns DINO's multi-crop steps, which give two global views and then the local ones.

    `batch["image"]` is a list with a normalised array for each view.

    Args:
        size: The side of a global view, in pixels.
        local_size: The side of a local view.
        local_crops: The number of local views.
        global_scale: The range of a global crop's area, as a share of the image's.
        local_scale: The same for a local crop.

    Example:
        ```python
        for batch in fl.Loader(fl.open("photos"), fl.recipes.dino(), 16, shuffle=True):
            teacher_views, student_views = batch["image"][:2], batch["image"]
        ```
    """

    def view(side: int, scale: Sequence[float], blur_chance: float) -> list[T.Transform]:
        return [
            T.RandomResizedCrop(side, scale, interpolation="bicubic"),
            *_flip_and_colour(T.ColorJitter(0.4, 0.4, 0.2, 0.1)),
            T.RandomApply([T.PillowBlur()], blur_chance),
        ]

    first = view(size, global_scale, 1.0)
    second = [*view(size, global_scale, 0.1), T.RandomSolarize(128, 0.2)]
    local = [view(local_size, local_scale, 0.5)] * arguments.count("local_crops", local_crops, 0)
    views = T.Views(first, second, *local)
    return [AS_STORED, views, T.Normalize(IMAGENET_MEAN, IMAGENET_STD)]


def _flip_and_colour(jitter: T.ColorJitter) -> list[T.Transform]:
    return [T.RandomHorizontalFlip(), T.RandomApply([jitter], 0.8), T.RandomGrayscale(0.2)]
