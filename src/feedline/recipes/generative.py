"""The recipe for fine-tuning diffusion models."""

from feedline import transforms as T

_WHITE = 255, 255, 255


def diffusion(
    train: bool, size: int = 1024, buckets: bool = True, *, flip: bool = False
) -> list[T.Transform]:
    """Returns the steps for fine-tuning a diffusion model, which give images from -1 to 1.

    Transparent images are laid on white. Besides "image", a batch has "original_size",
    "crop_top_left" and "size". Each is int64 `[N, 2]`, and side by side they are the six numbers
    that SDXL conditions on.

    Args:
        train: Whether the crop is placed at random. Otherwise it is in the centre.
        size: The side of a square image, whose area no bucket exceeds.
        buckets: Whether each batch has the shape of one of kohya's aspect-ratio buckets, with sides
            from half of `size` to twice it. Otherwise every image is cropped to the square.
        flip: Whether training mirrors half of the images. That spoils text, and captions that say
            left or right.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.diffusion(train=True), 8, shuffle=True)
        ```
    """
    geometry: list[T.Transform]
    if buckets:
        geometry = [T.ResizeToBucket(size, random_crop=bool(train))]
    else:
        geometry = [T.Resize(size, "lanczos"), (T.RandomCrop if train else T.CenterCrop)(size)]
    return [
        T.Decode(background=_WHITE, overridable=True),
        *geometry,
        *([T.RandomHorizontalFlip()] if train and flip else []),
        T.Normalize([0.5], [0.5]),
        T.ReportGeometry(crop_top_left=True),
    ]
