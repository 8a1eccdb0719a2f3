"""`open` recognises a layout and makes a `Dataset` of it."""

import os
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from feedline.cache.location import CacheOption, cache_root
from feedline.datasets.dataset import Dataset
from feedline.datasets.relabel import with_classes
from feedline.datasets.request import Request, absolute
from feedline.datasets.source import Source
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.storage.store import Storage

# Modules of this package, asked in turn. Each has `recognise(request) -> Source | None`, which
# gives None, cheaply, for what is not its layout. Those that take any folder or list come last.
_LAYOUTS = (
    "folders",
    "paths",
)


def open(
    source: Any,
    root: str | os.PathLike[str] | None = None,
    classes: Iterable[str] | None = None,
    split: str | None = None,
    image: Any = None,
    label: Any = None,
    mask: Any = None,
    fields: Iterable[str] | Mapping[str, Callable[[Any], Any] | None] | None = None,
    *,
    cache: CacheOption = None,
    storage_options: Mapping[str, Any] | None = None,
    copy_gb: float | None = None,
    **options: Any,
) -> Dataset:
    """Opens images where they are."""
    request = Request(
        source=absolute(source) if isinstance(source, str | os.PathLike) else source,
        root=None if root is None else absolute(root),
        classes=None if classes is None else list(classes),
        split=split,
        image=image,
        label=label,
        mask=mask,
        fields=None if fields is None else tuple(fields),
        cache=cache_root(cache),
        storage=Storage(storage_options, copy_gb, cache),
        options=options,
    )
    with kernels_in(request.cache):
        found = _recognise(request)
        return Dataset(found if request.classes is None else with_classes(found, request.classes))


def _recognise(request: Request) -> Source:
    for layout in _LAYOUTS:
        found = import_module(f"feedline.datasets.{layout}").recognise(request)
        if found is not None:
            return found
    raise ConfigError(f"A {type(request.source).__name__} cannot be opened as a dataset.")
