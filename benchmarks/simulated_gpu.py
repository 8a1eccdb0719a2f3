"""A device that computes nothing, and takes as long as a GPU would.

The loader, its staging and its launcher are the real ones. torch's calls to CUDA are missing, so
the host's share is somewhat low. Batches hold no pixels, and files need their seek indexes.
"""

import time

import numpy as np
import torch
from numba import int64, types

from feedline.cuda import device
from feedline.cuda.driver import Driver
from feedline.cuda.records import KERNELS, number_of
from feedline.jit.kernel import address_of, entry
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import compare_swap, load, store

IMAGE_NANOSECONDS = 4600  # An H200's kernels took this long for an image, one wave at a time.
_WRITE = number_of("output.write")
_usleep = types.ExternalFunction("usleep", types.int32(types.int32))
_free_at = np.zeros(1, np.int64)  # when the GPU will have done all that is queued
_FREE_AT = address_of(_free_at)


@entry
def _nothing(first):
    return 0


@entry
def _launch(function, programs, tasks, depth, threads, y, z, shared, stream):
    """A stream's handle is the address of the time at which its work ends."""
    while function == _WRITE:
        before = load(_FREE_AT, int64)
        after = max(before, nanoseconds()) + tasks * IMAGE_NANOSECONDS
        if compare_swap(_FREE_AT, before, after) == before:
            store(stream, after)
            break
    return 0


@entry
def _wait(stream):
    _usleep(max(load(stream, int64) - nanoseconds(), 0) // 1000)
    return 0


class _Lane(device._Lane):
    def __init__(self, place):
        super().__init__(place)
        self.ends_at = np.zeros(1, np.int64)

    def queue_for(self, driver):
        queue = super().queue_for(driver)
        queue["stream"] = queue["event"] = address_of(self.ends_at)
        return queue

    def wait(self):
        time.sleep(max(self.ends_at.item() - time.monotonic_ns(), 0) / 1e9)


def install():
    """From now on, `device="interpreter"` is the simulation."""
    driver, place = Driver(), torch.device("cpu")
    driver.code["function"] = np.arange(len(KERNELS))
    driver.calls[0] = (_nothing.address,) * len(driver.calls.dtype)
    driver.calls["launch"], driver.calls["wait_for_event"] = _launch.address, _wait.address
    device._Lane = _Lane
    simulated = device.Device(place)
    simulated.driver = driver
    device.open_device = lambda name: simulated
