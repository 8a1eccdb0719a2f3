"""Gives the fast path to loaders that a script or a trainer makes for itself."""

from torch.utils import data

from feedline.torch.loader import fast_iterator


def install() -> None:
    """Makes every `torch.utils.data.DataLoader` in this process iterate as Feedline's does.

    Use it where a trainer makes the loader for you, as Accelerate does. It includes subclasses and
    loaders that exist already, unless their persistent workers have started. A second call changes
    nothing.

    Example:
        ```python
        import feedline.torch

        feedline.torch.install()
        ```
    """
    # The class is changed in place. A new class under the old name would miss every module that has
    # imported the name, and Accelerate would not shard a loader that is not of the class it knows.
    data.DataLoader._get_iterator = fast_iterator
