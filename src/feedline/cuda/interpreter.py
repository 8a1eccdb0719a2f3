"""Stands in for NVIDIA's driver, so that the real launcher can be tested without a GPU.

Memory is the host's, and Triton's interpreter runs each kernel when it is launched.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from feedline.cuda.compiler import kernel_named
from feedline.cuda.driver import Driver
from feedline.cuda.failure import KernelFailure
from feedline.cuda.records import KERNELS

_interpreting = threading.Lock()  # The interpreter keeps its state in globals.


class InterpreterDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.code["function"] = np.arange(len(KERNELS))
        self._raised, self._callbacks = threading.local(), list[Any]()
        self._serve("upload", 3, ctypes.memmove)
        self._serve("download", 3, ctypes.memmove)
        self._serve("launch", 10, _launch)
        for name in ("set_context", "record_event", "wait_for_event"):
            self._serve(name, 0, lambda: None)  # Every other call is done when it returns.

    def failure(self, status: int) -> KernelFailure:
        failure = KernelFailure(repr(self._raised.error))
        failure.__cause__ = self._raised.error
        return failure

    def _serve(self, name: str, arguments: int, action: Callable[..., Any]) -> None:
        """Makes a C function of `action`, which takes that many of the call's arguments."""

        def call(*given: int) -> int:
            try:
                action(*given)
            except BaseException as error:  # It cannot pass through the launcher's machine code.
                self._raised.error = error
                return 1
            return 0

        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * arguments)(call))
        self.calls[name] = ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value


def _launch(number: int, programs: int, tasks: int, *rest: int) -> None:
    """The last of `rest` is the address of the addresses of the kernel's arguments."""
    places = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(rest[-1])
    memory, first_task = (place[0] for place in places)
    # Kernels only take the tensor's address.
    start = torch.frombuffer((ctypes.c_uint8 * 1).from_address(memory), dtype=torch.uint8)
    kernel = kernel_named(KERNELS[number])
    with _interpreting:
        kernel.function[programs, tasks](start, first_task, **kernel.options)
