"""Recipes for images that have a target to be restored to."""

from feedline import transforms as T
from feedline.transforms.arguments import Size


def super_resolution(train: bool, *, scale: int = 4, size: Size = 64) -> list[T.Transform]:
    """Returns BasicSR's steps for pairs of images, which give RGB in float32 from 0 to 1.

    Training takes a random crop, both flips and a transpose. Evaluation takes whole pairs, so use
    it with batches of one.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        scale: How many times larger each target is. It is 1 for denoising or deblurring.
        size: The input's crop. The target's is `scale` times as large.

    Example:
        ```python
        pairs = fl.open("DIV2K", image="LR", target="HR")
        loader = fl.Loader(pairs, fl.recipes.super_resolution(train=True), 16, shuffle=True)
        ```
    """
    turns = [T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomTranspose()]
    augmenting = [T.RandomCrop(size), *turns] if train else []
    return [T.TargetScale(scale), *augmenting, T.ToDtype("float32", scale=True)]
