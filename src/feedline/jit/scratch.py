"""Working memory that kernels take pieces of, and that Python grows when it was too small."""

import numpy as np

from feedline.jit.kernel import address_of, inlined
from feedline.jit.memory import record

# Every piece is aligned to 64 bytes, and this many bytes on either side of it may be read and
# overwritten, so that vector loops need no scalar tail.
SLACK = 256

SCRATCH = np.dtype([("start", "i8"), ("size", "i8"), ("used", "i8"), ("wanted", "i8")], align=True)


@inlined
def take(scratch_at: int, size: int) -> int:
    """The address of `size` uninitialised bytes, or 0 after noting how much would do.

    A caller that gets 0 returns a status that says so, and is run again from the start. Pieces are
    handed back, last first, by restoring the record's `used`.
    """
    scratch = record(scratch_at, SCRATCH, 0)
    start = (scratch.start + scratch.used + SLACK + 63 & -64) - scratch.start
    scratch.used = start + size + SLACK
    if scratch.used > scratch.size:
        scratch.wanted = max(scratch.wanted, scratch.used)
        return 0
    return scratch.start + start


class Scratch:
    """One thread's working memory; `address` is that of its `SCRATCH` record."""

    def __init__(self, size: int = 8 << 20) -> None:
        self.record = np.zeros(1, SCRATCH)
        self.address = address_of(self.record)
        self.adopt(np.empty(size, np.uint8))

    def adopt(self, memory: np.ndarray) -> None:
        self.memory = memory
        self.record[0] = address_of(memory), memory.nbytes, 0, 0

    def grow(self) -> None:
        """Makes room for what was wanted. Pages that are never touched cost nothing."""
        self.adopt(np.empty(2 * max(int(self.record["wanted"][0]), self.memory.nbytes), np.uint8))

    def release(self) -> None:
        """Hands every piece back."""
        self.record["used"] = 0
