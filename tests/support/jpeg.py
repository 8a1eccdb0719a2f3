"""Our JPEG decoder called directly, as the executor calls it, and Pillow as its oracle."""

import io

import numpy as np
from PIL import Image

from feedline.codecs.decoding import DECODING, JPEG_OPEN, SLOTS
from feedline.codecs.routines import entry_for
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.jit.table import KernelTable
from tests.support.guarded import guarded, guarded_copy

ROUTINES = KernelTable(SLOTS, entry_for)


class Foreign(Exception):
    """The decoder leaves this file to Pillow."""

    def __init__(self, reason):
        super().__init__(reason)
        self.reason = reason


class Decoder:
    """With `guard`, the file and the least scratch memory that will do both end at a guard page."""

    def __init__(self, store=None, guard=False):
        self.store, self.guard = store, guard
        self.scratch = Scratch()
        self.job = np.zeros(1, DECODING)

    def decode(self, data, window=None, channels=3, **options):
        """The pixels as [height, width, channels]; `window` may be a function of the size."""
        data = guarded_copy(data) if self.guard else np.frombuffer(data, np.uint8)
        if self.guard:
            self.scratch.adopt(guarded(0))
        while (result := self._attempt(data, window, channels, options)) != status.OK:
            if result == status.FOREIGN:
                raise Foreign(int(self.job["reason"][0]))
            if result == status.UNCOMPILED:
                ROUTINES.fill()
            elif self.guard:
                self.scratch.adopt(guarded(int(self.scratch.record["wanted"][0]) + 63 & -64))
            else:
                self.scratch.grow()
        found, memory = self.job["pixels"][0], self.scratch.memory
        shape = found["height"], found["width"], found["channels"]
        steps = found["y_step"], found["x_step"], found["c_step"]
        return np.ndarray(
            shape, np.uint8, memory, found["address"] - address_of(memory), steps
        ).copy()

    def _attempt(self, data, window, channels, options):
        self.scratch.release()
        self.job.fill(0)
        job = self.job[0]
        job["data"], job["size"], job["channels"] = address_of(data), len(data), channels
        job["scratch"], job["routines"] = self.scratch.address, ROUTINES.address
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


def random_window(rng, width, height):
    left, top = int(rng.integers(width)), int(rng.integers(height))
    return left, top, int(rng.integers(width - left)) + 1, int(rng.integers(height - top)) + 1


def cropped(pixels, window):
    left, top, width, height = window
    return pixels[top : top + height, left : left + width]
