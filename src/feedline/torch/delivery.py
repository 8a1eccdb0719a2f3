"""Where a loader's batches go."""

from typing import TypeVar

import torch
from torch.utils._pytree import tree_map_only

from feedline.errors import ConfigError
from feedline.type_hints import DeviceLike

_Loader = TypeVar("_Loader")


class Delivery:
    """`device` is where every tensor goes, if anywhere. `gpu` names it if kernels can run there."""

    def __init__(self, device: DeviceLike | None = None) -> None:
        self.device: torch.device | None = None
        self.gpu: str | None = "interpreter" if device == "interpreter" else None
        if device is None or self.gpu:
            return
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            raise ConfigError(
                f"device={device!r} cannot be used: {str(error).splitlines()[0]}. "
                "Name a device that this machine has, or leave device out."
            ) from error
        if self.device.type == "cuda":
            self.gpu = str(self.device)

    def moved(self, batch: object) -> object:
        if self.device is None:
            return batch
        return tree_map_only(
            torch.Tensor, lambda x: x.to(self.device, non_blocking=x.is_pinned()), batch
        )


def loader_copy(loader: _Loader, **changes: object) -> _Loader:
    """A copy that runs none of a subclass's code, and that does not hold the loader's iterator."""
    copied = object.__new__(type(loader))
    vars(copied).update(vars(loader), _iterator=None, **changes)
    return copied
