"""The C library's file functions, for kernels. They exist where `AVAILABLE` is true."""

import os
import sys

from numba import int32, types

from feedline.jit.kernel import inlined
from feedline.jit.memory import load

AVAILABLE = os.name == "posix"

_int, _word = types.int32, types.int64

open_file = types.ExternalFunction("open", _int(_word, _int))
close_file = types.ExternalFunction("close", _int(_int))
lseek = types.ExternalFunction("lseek", _word(_int, _word, _int))
pread = types.ExternalFunction("pread", _word(_int, _word, _word, _word))
preadv = types.ExternalFunction("preadv", _word(_int, _word, _int, _word))
pwritev = types.ExternalFunction("pwritev", _word(_int, _word, _int, _word))
write = types.ExternalFunction("write", _word(_int, _word, _word))

_errno_at = types.ExternalFunction(
    "__errno_location" if sys.platform == "linux" else "__error", _word()
)


@inlined
def errno() -> int:
    return load(_errno_at(), int32)
