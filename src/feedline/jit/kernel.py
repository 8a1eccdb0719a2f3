"""The decorators that make kernels.

Kernels take numbers, addresses and records. They cannot allocate or raise: they return a status,
and their caller owns the memory.
"""

import ctypes
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FunctionType
from typing import ParamSpec, Protocol, TypeVar

import numpy as np

from feedline.cache.entries import CacheEntry
from feedline.cache.location import cache_root
from feedline.jit import compiler, target
from feedline.jit.notice import say_compiling
from feedline.jit.source_digest import source_digest

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)
_log = logging.getLogger("feedline")
_chosen_root: ContextVar[Path | None] = ContextVar("kernel cache")
_UNKNOWN_SOURCE = "<unknown source>"
_word_at = ctypes.c_size_t.from_address


class Kernel(Protocol[_Arguments, _Result]):
    """A kernel as a type checker sees it: with the signature of its Python function."""

    @property
    def py_func(self) -> Callable[_Arguments, _Result]: ...
    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...


def kernel(function: Callable[_Arguments, _Result]) -> Kernel[_Arguments, _Result]:
    """A function for other kernels to call."""
    return compiler.Kernel(function, inline=False)


def inlined(function: Callable[_Arguments, _Result]) -> Kernel[_Arguments, _Result]:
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
        self._code = b""  # what was compiled ahead, since the cache may fail to keep it
        self._call: Callable[..., int]  # set together with the address
        self.__doc__ = function.__doc__

    @property
    def address(self) -> int:
        if not self._address:
            address = compiler.load(self._code or self._object_code())
            words = [ctypes.c_int64] * self.function.__code__.co_argcount
            self._call = self._prototype(ctypes.c_int64, *words)(address)
            self._address = address
        return self._address

    def __call__(self, *args: object) -> int:
        _ = self.address
        return self._call(*[address_of(a) if isinstance(a, np.ndarray) else a for a in args])

    def stored(self) -> CacheEntry:
        """Its entry in the cache. A user's kernel can depend on anything, so it is never kept."""
        identity = _identity(self.function)
        root = None if _UNKNOWN_SOURCE in identity else _chosen_root.get(cache_root())
        return CacheEntry(root, "kernels", f"{identity} {target.describe()}".encode())

    def is_missing(self) -> bool:
        """Whether it has yet to be compiled, and there is a cache to compile it into."""
        path = None if self._address or self._code else self.stored().path
        return path is not None and not os.path.exists(path) and os.access(path.parent, os.W_OK)

    def compile_unless_claimed(self) -> None:
        """Compiles it into the cache if it is missing, and nobody else is compiling it."""
        stored = self.stored()
        with stored.building(patience=0) as is_free:
            if is_free and self.is_missing():
                self._code = self._compile_into(stored)

    def _compile_into(self, stored: CacheEntry) -> bytes:
        _log.debug("feedline: compiling %s", self.function.__qualname__)
        code = compiler.object_code(compiler.Kernel(self.function, False))
        stored.write(code)
        return code

    def _object_code(self) -> bytes:
        stored = self.stored()
        if (code := stored.read()) is None:
            if _UNKNOWN_SOURCE not in _identity(self.function):  # A user's kernel is quick.
                say_compiling(stored)
            with stored.building():
                if (code := stored.read()) is None:
                    return self._compile_into(stored)
        return bytes(code)


def entry(function: Callable[..., int]) -> EntryPoint:
    """A kernel that Python can call, and that releases the GIL."""
    return EntryPoint(function)


def brief_entry(function: Callable[..., int]) -> EntryPoint:
    """An entry point that keeps the GIL, because it takes less time than getting the GIL back."""
    return EntryPoint(function, keeps_gil=True)


def address_of(array: np.ndarray) -> int:
    """The address of an array's data.

    `array.ctypes.data` is ten times slower, and a batch needs forty addresses. NumPy's C interface
    fixes the address as the first field after Python's own.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"a kernel cannot take {type(array).__name__} for an array")
    return _word_at(id(array) + object.__basicsize__).value


@contextmanager
def kernels_in(root: Path | None) -> Iterator[None]:
    """Inside the block, kernels that this thread uses for the first time are cached in `root`."""
    token = _chosen_root.set(root)
    try:
        yield
    finally:
        _chosen_root.reset(token)


def _identity(value: object) -> str:
    """A text that tells one variant of a kernel from another."""
    if (function := compiler.python_function(value)) is not None:
        return _identity(function)
    if isinstance(value, FunctionType):
        captured = [_identity(cell.cell_contents) for cell in value.__closure__ or ()]
        place = f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
        digest = source_digest(value.__module__)
        sources = digest.hex() if digest else _UNKNOWN_SOURCE
        return f"({place} {sources} {' '.join(captured)})"
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)
