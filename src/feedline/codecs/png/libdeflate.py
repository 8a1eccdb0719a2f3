"""libdeflate's C functions, from the `deflate` package, for kernels to call without the GIL."""

import ctypes

from deflate import _deflate
from llvmlite import binding
from numba import types

_library = ctypes.CDLL(_deflate.__file__)

# The package's Windows build exports only its Python interface.
AVAILABLE = hasattr(_library, "libdeflate_zlib_decompress")


def _function(name: str, signature: object) -> types.ExternalFunction:
    if AVAILABLE:
        found = ctypes.cast(_library[f"libdeflate_{name}"], ctypes.c_void_p)
        binding.add_symbol(f"feedline_{name}", found.value)
    return types.ExternalFunction(f"feedline_{name}", signature)


_word = types.int64

crc32 = _function("crc32", types.uint32(types.uint32, _word, _word))
new_decompressor = _function("alloc_decompressor", _word())
free_decompressor = _function("free_decompressor", types.void(_word))

# (decompressor, data, size, out, out_size, 0) gives 0 if the stream is sound and fills `out`.
zlib_decompress = _function("zlib_decompress", types.int32(*[_word] * 6))
