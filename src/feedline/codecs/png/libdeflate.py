"""libdeflate's C functions, from the `deflate` package, for kernels to call without the GIL."""

import ctypes

import deflate
from numba import types

from feedline.jit.memory import function_of

# Before version 0.8, the package is itself the extension module.
_library = ctypes.CDLL(getattr(deflate, "_deflate", deflate).__file__)

# The package's Windows build exports only its Python interface.
AVAILABLE = hasattr(_library, "libdeflate_zlib_decompress")

_word = types.int64

crc32 = function_of(_library, "libdeflate_crc32", types.uint32(types.uint32, _word, _word))
new_decompressor = function_of(_library, "libdeflate_alloc_decompressor", _word())
free_decompressor = function_of(_library, "libdeflate_free_decompressor", types.void(_word))

# (decompressor, data, size, out, out_size, 0) gives 0 if the stream is valid and fills `out`.
zlib_decompress = function_of(_library, "libdeflate_zlib_decompress", types.int32(*[_word] * 6))
