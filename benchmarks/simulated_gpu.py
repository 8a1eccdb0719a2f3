"""A device that computes nothing, and takes as long as a GPU would.

The loader, its staging and its launcher are the real ones. A copy or a launch is a tiny call,
which gives up the GIL as they do. Batches hold no pixels. No seek index is found either, so a file
that lacks one is staged as in a first pass every time.
"""

import ctypes
import threading
import time

import torch

from feedline.cuda import blocks, device

IMAGE_SECONDS = 4.6e-6  # An H200's kernels took this long for an image, one wave at a time.
_release_the_gil = ctypes.CDLL(None).abs


class _Memory:
    device, is_cuda = "simulated", True

    def __init__(self):
        self._small = torch.zeros(8, dtype=torch.uint8)

    def __getitem__(self, part):
        self._small[:1]
        return self

    def copy_(self, *source, **options):
        self._small.zero_()

    @classmethod
    def __torch_function__(cls, function, types, args, options=None):
        """A copy from this memory to the host."""
        args[1].copy_()


class _Function:
    def __init__(self, simulated, seconds):
        self._simulated, self._seconds = simulated, seconds

    def __getitem__(self, grid):
        def launch(memory, tasks, **options):
            self._simulated.queue(grid[1] * self._seconds)
            _release_the_gil(0)

        return launch


class _Simulated(device.Device):
    def __init__(self):
        super().__init__(torch.device("cpu"))
        self._memory, self._free_at, self._own = _Memory(), 0.0, threading.local()
        self.load_kernels()
        self.kernels = [
            kernel._replace(function=_Function(self, IMAGE_SECONDS * (name == "output.write")))
            for name, kernel in zip(device.KERNELS, self.kernels, strict=True)
        ]

    def memory(self, size):
        return self._memory

    def queue(self, seconds):
        self._own.ends_at = self._free_at = max(self._free_at, time.monotonic()) + seconds

    def sleep_until_done(self):
        time.sleep(max(getattr(self._own, "ends_at", 0) - time.monotonic(), 0))


def install():
    """From now on, `device="interpreter"` is the simulation."""
    simulated = _Simulated()
    device._Stream.wait = lambda stream: simulated.sleep_until_done()
    blocks.keep_seek_results = lambda *results: None
    device.open_device = lambda name: simulated
