"""Hands finished arrays over as NumPy arrays or torch tensors, without a copy."""

from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.plan.pipeline import Options


class Delivery:
    def __init__(self, device: Any, options: Options) -> None:
        self._options, self._torch = options, None
        if device is not None:
            self._torch = import_torch(device)
            if str(device) != "cpu":
                raise ConfigError(f"device must be None or 'cpu', not {device!r}.")
        elif options.dtype == "bfloat16":
            _numpy_bfloat16()

    def images(self, images: np.ndarray) -> Any:
        if self._options.layout == "channels_last":
            images = images.transpose(0, 3, 1, 2)
        tensor = self.column(images)
        if self._options.dtype == "bfloat16":
            return tensor.view(self._torch.bfloat16 if self._torch else _numpy_bfloat16())
        return tensor

    def column(self, values: Any) -> Any:
        """Lists, and arrays of text, stay as they are."""
        if self._torch and isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return self._torch.from_numpy(values)
        return values


def _numpy_bfloat16() -> Any:
    try:
        from ml_dtypes import bfloat16
    except ImportError as error:
        raise ConfigError(
            "NumPy has no bfloat16. Pass device='cpu' to get torch tensors, or install ml_dtypes."
        ) from error
    return bfloat16


def import_torch(device: Any) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ConfigError(
            f"device={device!r} gives torch tensors, but PyTorch is not installed. "
            "Install it, or leave device out to get NumPy arrays."
        ) from error
    return torch
