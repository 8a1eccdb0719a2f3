"""Our JPEG decoder called directly, as the row kernel calls it, and Pillow as its oracle."""

import io
import re
import struct

import numpy as np
from PIL import Image

from feedline.codecs.decoding import DECODING, JPEG_OPEN, SLOTS
from feedline.codecs.registry import entry_for
from feedline.codecs.seek_store import SeekStore, checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.kernel import address_of, entry
from feedline.jit.scratch import Scratch
from feedline.jit.table import KernelTable
from tests.support.guarded import guarded, guarded_copy

DECODER_TABLE = KernelTable(SLOTS, entry_for)


@entry
def _fetch(store, data, size, out, capacity):
    return fetch_index(store, checksum(data, size), size, out, capacity)


@entry
def _keep(store, data, size, index, length):
    keep_index(store, checksum(data, size), size, index, length)
    return 0


class NeedsPillow(Exception):
    """The decoder leaves this file to Pillow."""

    def __init__(self, reason):
        super().__init__(reason)
        self.reason = reason


class Decoder:
    """With `guard`, the file and the least scratch memory that will do both end at a guard page."""

    def __init__(self, indexed=False, guard=False):
        self.store, self.guard = SeekStore(None, b"tests", 1 << 20) if indexed else None, guard
        if indexed:
            self.store.open()
        self.scratch, self._guarded = Scratch(), guarded(1 << 31 if guard else 0)
        self.job = np.zeros(1, DECODING)

    def decode(self, data, window=None, channels=3, **options):
        """The pixels as [height, width, channels]; `window` may be a function of the size."""
        data = guarded_copy(data) if self.guard else np.frombuffer(data, np.uint8)
        if self.guard:
            self._give_room(0)
        while (result := self._attempt(data, window, channels, options)) != status.OK:
            if result == status.NEEDS_PILLOW:
                raise NeedsPillow(int(self.job["reason"][0]))
            if result == status.UNCOMPILED:
                DECODER_TABLE.fill()
            elif self.guard:
                self._give_room(int(self.scratch.record["wanted"][0]))
            else:
                self.scratch.grow()
        found, memory = self.job["pixels"][0], self.scratch.memory
        shape = found["height"], found["width"], found["channels"]
        steps = found["y_stride"], found["x_stride"], found["c_stride"]
        return np.ndarray(
            shape, np.uint8, memory, found["address"] - address_of(memory), steps
        ).copy()

    def _give_room(self, size):
        """Memory that is not zero, and ends at a guard page."""
        self.scratch.adopt(self._guarded[len(self._guarded) - (size + 63 & -64) :])
        self.scratch.memory[: 1 << 18] = 0xA5

    def index_of(self, data):
        out, data = np.empty(1 << 20, np.uint8), np.frombuffer(data, np.uint8)
        return out[: _fetch(self.store.address, data, len(data), out, len(out))].tobytes()

    def plant_index(self, data, index):
        data, index = np.frombuffer(data, np.uint8), np.frombuffer(index, np.uint8)
        _keep(self.store.address, data, len(data), index, len(index))

    def _attempt(self, data, window, channels, options):
        self.scratch.release()
        self.job.fill(0)
        job = self.job[0]
        job["data"], job["size"], job["channels"] = address_of(data), len(data), channels
        job["scratch"], job["decoder_table"] = self.scratch.address, DECODER_TABLE.address
        job["seek_store"] = self.store.address if self.store else 0
        for name, value in options.items():
            job[name] = value
        if (result := entry_for(JPEG_OPEN)(self.job)) != status.OK:
            return result
        size = int(job["width"]), int(job["height"])
        job["window"] = window(*size) if callable(window) else window or (0, 0, *size)
        return entry_for(int(job["decoder"]))(self.job)


def with_pillow(data, mode="RGB", draft=None):
    image = Image.open(io.BytesIO(data))
    if draft:
        image.draft(None, draft)
    return np.atleast_3d(np.asarray(image.convert(mode)))


def resampled(data, factors, width, height):
    """A file with other sampling factors for luma, which must leave as many blocks in each scan."""
    at = re.search(rb"\xff[\xc0\xc2]\0\x11\x08", data).end()
    return data[:at] + struct.pack(">HHBBB", height, width, 3, 1, factors) + data[at + 7 :]


def with_segment(data, marker, body):
    return data[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + data[2:]


def random_window(rng, width, height):
    left, top = int(rng.integers(width)), int(rng.integers(height))
    return left, top, int(rng.integers(width - left)) + 1, int(rng.integers(height - top)) + 1


def cropped(pixels, window):
    left, top, width, height = window
    return pixels[top : top + height, left : left + width]
