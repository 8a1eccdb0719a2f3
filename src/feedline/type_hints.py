"""The types of a batch, and of the arguments that every kind of loader takes."""

from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

BatchKey: TypeAlias = Literal[
    "image",
    "index",
    "label",
    "mask",
    "target",
    "key",
    "valid",
    "size",
    "original_size",
    "matrix",
    "objects",
    "padding_mask",
]

# An editor offers the keys above, and `str` admits a dataset's own fields. A TypedDict would reject
# correct programs, such as one that passes a batch as a `dict` or indexes it with a variable. The
# values are NumPy arrays, tensors or lists of views, as the loader's arguments and steps decide.
Batch: TypeAlias = dict[BatchKey | str, Any]
"""The type of a batch, which is a plain dict.

Every batch has "image", "label" and "index". The data and the steps add others, such as "mask",
"target", "objects", "valid" and the dataset's fields; docs/reference/loader.md lists them.
"""


# PyTorch's types are described by protocols. Where it is not installed, a checker would take its
# own classes for unknown, and would then accept any argument at all.
class TorchDevice(Protocol):
    """A `torch.device`."""

    @property
    def type(self) -> str: ...


class TorchDtype(Protocol):
    """A `torch.dtype`."""

    @property
    def is_floating_point(self) -> bool: ...


# `str` admits "cuda:1", and `int` is a GPU's number.
DeviceLike: TypeAlias = Literal["cpu", "cuda", "mps"] | str | int | TorchDevice
DtypeName: TypeAlias = Literal["uint8", "float32", "float16", "bfloat16"]
# `type` admits the scalar types of NumPy and JAX, such as `np.float16`.
DtypeLike: TypeAlias = DtypeName | np.dtype | type | TorchDtype
Layout: TypeAlias = Literal["CHW", "HWC", "channels_last"]
OnError: TypeAlias = Literal["raise", "skip"]
