"""Feedline turns image files into training batches."""

from importlib import import_module
from typing import TYPE_CHECKING

from feedline.errors import ConfigError, DataError, FeedlineError, SampleError
from feedline.torch_habits import PACKAGE, no_attribute

if TYPE_CHECKING:
    from feedline import recipes, transforms
    from feedline.datasets.dataset import Dataset
    from feedline.datasets.open import open
    from feedline.engine.sizes import image_sizes
    from feedline.loader.loader import Loader
    from feedline.predictions import coco_results, to_source
    from feedline.type_hints import Batch

__all__ = [
    "Batch",
    "ConfigError",
    "DataError",
    "Dataset",
    "FeedlineError",
    "Loader",
    "SampleError",
    "coco_results",
    "image_sizes",
    "open",
    "recipes",
    "to_source",
    "transforms",
]

# Imported on first use, because Numba takes longer to import than `feedline --help` may take.
_HOMES = {
    "Batch": "feedline.type_hints",
    "Dataset": "feedline.datasets.dataset",
    "Loader": "feedline.loader.loader",
    "coco_results": "feedline.predictions",
    "image_sizes": "feedline.engine.sizes",
    "open": "feedline.datasets.open",
    "to_source": "feedline.predictions",
}


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        if name in __all__:
            return import_module(f"feedline.{name}")
        raise no_attribute("module 'feedline'", name, PACKAGE)


def __dir__() -> list[str]:
    return __all__
