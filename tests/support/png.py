"""Writes PNGs of any form with any filters, and runs our PNG kernels between guard pages."""

import struct
import zlib

import numpy as np

from feedline.codecs import decoding
from feedline.codecs.registry import entry_for
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from tests.support.guarded import guarded, guarded_copy

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
FORMS = [(colour, depth) for colour, depths in DEPTHS.items() for depth in depths]


def assemble(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks
    )


def random_chunks(rng, width, height, colour, depth, filters=range(5), pieces=3):
    """Any filtered bytes are some image, so no encoder is needed. Small ones make Paeth tie."""
    size = (width * SAMPLES[colour] * depth + 7) // 8
    spread = rng.choice([2, 128])
    rows = rng.integers(-spread, spread + 1, (height, 1 + size)).astype(np.uint8)
    rows[:, 0] = rng.choice(filters, height)
    stream = np.frombuffer(zlib.compress(rows.tobytes(), 1), np.uint8)
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))]
    if colour == 3:
        count = int(rng.integers(1, (1 << depth) + 1))
        chunks += [(b"PLTE", rng.bytes(3 * count)), (b"tRNS", rng.bytes(rng.integers(count + 1)))]
    chunks += [(b"IDAT", piece.tobytes()) for piece in np.array_split(stream, pieces)]
    return [*chunks, (b"IEND", b"")]


def decode(data, channels=3, choose_window=lambda width, height: (0, 0, width, height)):
    """The window's pixels, or None for a file left to Pillow; and the `DECODING` record.

    The scratch memory is only as large as the kernels ask for, and starts out as rubbish.
    """
    source, scratch = guarded_copy(data), Scratch(0)
    job = np.zeros(1, decoding.DECODING)
    job["data"], job["size"], job["channels"] = address_of(source), len(data), channels
    job["scratch"], window = scratch.address, None
    while True:
        result = entry_for(decoding.PNG_OPEN)(job)
        if result == status.OK:
            window = window or choose_window(int(job["width"][0]), int(job["height"][0]))
            job["window"] = window
            result = entry_for(int(job["decoder"][0]))(job)
        if result != status.NO_ROOM:
            break
        scratch.adopt(guarded(int(scratch.record["wanted"][0]) + 63 & -64))
        scratch.memory[:] = 0xA5
    if result != status.OK:
        assert result == status.NEEDS_PILLOW
        return None, job[0]
    at, width, height, count, item, x_stride, y_stride, c_stride = job["pixels"][0].tolist()
    offset, kind = at - address_of(scratch.memory), np.uint8 if item == 1 else np.int32
    steps = y_stride, x_stride, c_stride
    return np.ndarray((height, width, count), kind, scratch.memory, offset, steps), job[0]
