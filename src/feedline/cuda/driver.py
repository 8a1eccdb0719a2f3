"""NVIDIA's driver library, which loads the kernels and which the launcher calls by address.

Going through torch and Triton would take the GIL for every copy and every launch.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from feedline.cuda.compiler import compiled, kernel_named
from feedline.cuda.failure import KernelFailure
from feedline.cuda.records import CALLS, CODE, KERNELS

_NAMES = {
    "set_context": "cuCtxSetCurrent",
    "upload": "cuMemcpyHtoDAsync_v2",
    "download": "cuMemcpyDtoHAsync_v2",
    "launch": "cuLaunchKernel",
    "record_event": "cuEventRecord",
    "wait_for_event": "cuEventSynchronize",
}
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_WARP = 32


class Driver:
    """What the launcher needs: the `calls` that it makes, and the `code` of each kernel."""

    def __init__(self) -> None:
        self.calls, self.code = np.zeros(1, CALLS), np.zeros(len(KERNELS), CODE)
        self.context = 0
        for code, name in zip(self.code, KERNELS, strict=True):
            code["units"], code["serial"] = kernel_named(name).units, kernel_named(name).serial

    def failure(self, status: int) -> KernelFailure:
        """The error for a call's status."""
        raise NotImplementedError


class NvidiaDriver(Driver):
    """Making one loads every kernel, so that none has to be compiled in mid-pass."""

    def __init__(self, index: int, capability: tuple[int, int]) -> None:
        super().__init__()
        for field, name in _NAMES.items():
            self.calls[field] = ctypes.cast(_library()[name], ctypes.c_void_p).value
        # The primary context is the one that torch uses.
        context = self._made_by("cuDevicePrimaryCtxRetain", self._made_by("cuDeviceGet", index))
        self._check(_library().cuCtxSetCurrent(context))
        self.context = context.value
        for code, name in zip(self.code, KERNELS, strict=True):
            kernel = compiled(name, capability)
            module = self._made_by("cuModuleLoadData", kernel.asm["cubin"])
            function = self._made_by("cuModuleGetFunction", module, kernel.metadata.name.encode())
            code["function"], code["shared"] = function.value, kernel.metadata.shared
            code["threads"] = _WARP * kernel.metadata.num_warps

    def failure(self, status: int) -> KernelFailure:
        words = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(words))
        return KernelFailure(f"CUDA error {status}: {(words.value or b'unknown error').decode()}")

    def _made_by(self, name: str, *arguments: Any) -> Any:
        """Calls a function that returns a handle through its first argument."""
        handle = ctypes.c_void_p()
        self._check(_library()[name](ctypes.byref(handle), *arguments))
        return handle

    def _check(self, status: int) -> None:
        if status:
            raise self.failure(status)


@cache
def _library() -> Any:
    # Python only makes brief calls to it, so they keep the GIL.
    return ctypes.PyDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


@contextmanager
def outside_captures() -> Iterator[None]:
    """Lets this thread allocate and wait while another one captures a CUDA graph."""
    mode = ctypes.c_int(_RELAXED)
    _library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _library().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
