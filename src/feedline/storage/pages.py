"""The format of a local copy: pages that each end in a checksum of their data, file and place.

A page that is absent, torn, damaged or from another file is noticed when it is read. So copies need
no locks or renames.
"""

from numba import int64

from feedline.jit import status
from feedline.jit.crc import crc32c
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import call, copy, fill, load, record, store
from feedline.storage.spans import SPAN

STORED = 4096
DATA = STORED - 8
_SPAN_BYTES = SPAN.itemsize


@inlined
def _mark(page: int, seed: int) -> int:
    """`seed` is the file's, plus the page's number. The set bit keeps a hole from passing."""
    return crc32c(page, DATA, 0) ^ seed | 1 << 62


@entry
def seal(data: int, size: int, pages: int, seed: int) -> int:
    """Writes `size` bytes as whole pages, for which `pages` has room."""
    for i in range(-(-size // DATA)):
        page, used = pages + i * STORED, min(DATA, size - i * DATA)
        copy(page, data + i * DATA, used)
        fill(page + used, 0, DATA - used)
        store(page + DATA, _mark(page, seed + i))
    return status.OK


@entry
def unseal(span_at: int, scratch: int) -> int:
    """Checks the whole pages that a span has read, and joins their data in place."""
    span = record(span_at, SPAN, 0)
    for i in range(span.length // STORED):
        page = span.data + i * STORED
        if load(page + DATA, int64) != _mark(page, span.context + i):
            return status.UNREADABLE
        copy(span.data + i * DATA, page, DATA)
    return status.OK


@entry
def read_all(spans: int, count: int, scratch: int, read_span: int) -> int:
    """Reads many spans for one release of the GIL. Those that fail get a `data` of 0."""
    for i in range(count):
        if call(read_span, (spans + i * _SPAN_BYTES, scratch)) != status.OK:
            record(spans, SPAN, i).data = 0
    return status.OK
