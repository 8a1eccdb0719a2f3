"""Identifies other libraries' objects for certain, without importing those libraries."""

import enum

import numpy as np
import torch

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - {"_modules"}
_LIBRARIES = (
    "torchvision.transforms.",
    "timm.data.",
    "torch.nn.modules.container.",
    "feedline.torch.transforms.",
)
_PLAIN = int, float, str, type(None), enum.Enum, torch.dtype


class Unfused(Exception):
    """Raised for a dataset or transform that must run its own code."""


def full_name(thing: object) -> str:
    """The module and name of a class or function. A wrapper does not pass for what it wraps."""
    wraps = "wrapped " if hasattr(thing, "__wrapped__") else ""
    return f"{wraps}{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', '')}"


def has_method(instance: object, name: str, owner: str) -> bool:
    """Whether the method is the one that the class named `owner` defines."""
    return full_name(getattr(type(instance), name, None)) == f"{owner}.{name}"


def is_altered(transform: object) -> bool:
    """Whether this instance has a hook, or a method of its own."""
    own = getattr(transform, "__dict__", {})
    hooked = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooked) or any(callable(getattr(type(transform), name, None)) for name in own)


def snapshot(value: object) -> object:
    """A value that compares equal for as long as a transform's translation stays right."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list | tuple):
        return [*map(snapshot, value)]
    if isinstance(value, dict):
        return [*value], [*map(snapshot, value.values())]
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if not f"{type(value).__module__}.".startswith(_LIBRARIES):
        return id(value)  # it runs as it is; the translation keeps it alive
    own = vars(value)
    settings = {name: x for name, x in own.items() if name not in _MODULE_INTERNALS}
    hooked = bool(own.get("_forward_hooks") or own.get("_forward_pre_hooks"))
    return id(value), hooked, snapshot(settings)
