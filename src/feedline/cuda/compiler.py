"""Finds the Triton kernels by name, and compiles them for a GPU."""

from functools import cache
from importlib import import_module
from typing import Any

OLDEST_TRITON = 3, 4  # It came with PyTorch 2.8.


@cache
def kernel_named(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(import_module(f"feedline.cuda.kernels.{module}"), function)


def triton_obstacle() -> str | None:
    """Why the installed Triton cannot compile the kernels, if it cannot."""
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return (
            f"Triton {triton.__version__} is too old: the kernels need 3.4 or later, which comes "
            "with PyTorch 2.8"
        )
    return None


def compiled(name: str) -> Any:
    """Has Triton compile a kernel for the current GPU, or find it in its own cache."""
    import torch

    kernel = kernel_named(name)
    return kernel.function.warmup(torch.uint8, 0, grid=(1,), **kernel.options)
