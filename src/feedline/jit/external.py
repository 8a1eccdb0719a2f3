"""C functions that other packages' extension modules carry, for kernels to call without the GIL."""

import ctypes
from typing import Any

from llvmlite import binding
from numba import types


def function_of(library: Any, name: str, signature: object) -> types.ExternalFunction:
    """A kernel that calls it can be loaded only if the library has it."""
    if hasattr(library, name):
        binding.add_symbol(f"feedline_{name}", ctypes.cast(library[name], ctypes.c_void_p).value)
    return types.ExternalFunction(f"feedline_{name}", signature)
