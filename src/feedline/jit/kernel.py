"""The decorators that make kernels.

Kernels take numbers, addresses and records. They cannot allocate or raise: they return a status,
and their caller owns the memory.
"""

import ctypes
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from feedline.cache.entries import Entry
from feedline.cache.location import cache_root
from feedline.jit import compiler, target
from feedline.jit.source_digest import source_digest

_log = logging.getLogger("feedline")
_chosen_root: ContextVar[Path | None] = ContextVar("kernel cache")
_UNKNOWN_SOURCE = "<unknown source>"
_QUIET_SECONDS = 120  # one notice covers the kernels that are compiled together
_word_at = ctypes.c_size_t.from_address
_last_notice = -float("inf")


def kernel(function: Callable[..., Any]) -> Any:
    """A function for other kernels to call."""
    return compiler.Kernel(function, inline=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A kernel that is always merged into its caller."""
    return compiler.Kernel(function, inline=True)


class EntryPoint:
    """A kernel from int64s to an int64, compiled on first use and kept in the cache.

    Python calls it with integers and arrays, which become their addresses; the call releases the
    GIL. Another kernel calls it through `address` with `feedline.jit.memory.call`, so that neither
    is compiled into the other. Variants are closures over plain values, types or other kernels.
    """

    def __init__(self, function: Callable[..., int], keeps_gil: bool = False) -> None:
        self.function = function
        self._prototype = ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE
        self._address = 0
        self._call: Any = None
        self.__doc__ = function.__doc__

    @property
    def address(self) -> int:
        if not self._address:
            address = compiler.load(self._object_code())
            words = [ctypes.c_int64] * self.function.__code__.co_argcount
            self._call = self._prototype(ctypes.c_int64, *words)(address)
            self._address = address
        return self._address

    def __call__(self, *args: Any) -> int:
        _ = self.address
        return self._call(*[address_of(a) if isinstance(a, np.ndarray) else a for a in args])

    def stored(self) -> Entry:
        """Its place in the cache. A user's kernel can depend on anything, so it has none."""
        identity = _identity(self.function)
        root = None if _UNKNOWN_SOURCE in identity else _chosen_root.get(cache_root())
        return Entry(root, "kernels", f"{identity} {target.describe()}".encode())

    def _object_code(self) -> bytes:
        stored = self.stored()
        if (code := stored.read()) is None:
            _say_compiling(stored.path is not None)
            with stored.building():
                if (code := stored.read()) is None:
                    code = memoryview(compiler.object_code(kernel(self.function)))
                    stored.write(code)
        return bytes(code)


def entry(function: Callable[..., int]) -> EntryPoint:
    return EntryPoint(function)


def brief_entry(function: Callable[..., int]) -> EntryPoint:
    """An entry point that keeps the GIL, being far quicker than getting it back can be."""
    return EntryPoint(function, keeps_gil=True)


def address_of(array: np.ndarray) -> int:
    """As `array.ctypes.data`, which is ten times slower, and would be called forty times a batch.

    NumPy's C interface fixes the address as the first field after Python's own.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"a kernel cannot take {type(array).__name__} for an array")
    return _word_at(id(array) + object.__basicsize__).value


@contextmanager
def kernels_in(root: Path | None) -> Iterator[None]:
    """Keeps the kernels that this thread first uses inside the block under `root`."""
    token = _chosen_root.set(root)
    try:
        yield
    finally:
        _chosen_root.reset(token)


def _identity(value: Any) -> str:
    """What tells one variant of a kernel from another."""
    if (function := compiler.python_function(value)) is not None:
        return _identity(function)
    if hasattr(value, "__closure__"):
        captured = [_identity(cell.cell_contents) for cell in value.__closure__ or ()]
        place = f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
        digest = source_digest(value.__module__)
        sources = digest.hex() if digest else _UNKNOWN_SOURCE
        return f"({place} {sources} {' '.join(captured)})"
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def _say_compiling(kept: bool) -> None:
    global _last_notice
    if time.monotonic() - _last_notice > _QUIET_SECONDS:
        _last_notice = time.monotonic()
        when = "once on this machine" if kept else "at each start for those that cannot be cached"
        _log.warning("feedline: compiling kernels, which happens %s", when)
