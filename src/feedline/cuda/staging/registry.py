"""The table of stagers: the entry points that turn operations into tasks for the GPU."""

from importlib import import_module

import numpy as np

from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.plan.operations import DECLARATIONS, KINDS

JPEG = KINDS  # the first slot after the operations

# An operation that has no stager runs on the CPU, and so does every operation before it.
_NAMES = {kind: found.stager for kind, found in enumerate(DECLARATIONS) if found.stager}
_NAMES[JPEG] = "jpeg.stage_jpeg"


def entry_for(slot: int) -> EntryPoint:
    module, _, name = _NAMES[slot].partition(".")
    return getattr(import_module(f"feedline.cuda.staging.{module}"), name)


def name_of(kind: int) -> str:
    return DECLARATIONS[kind].name


STAGERS = KernelTable(JPEG + 1, entry_for)
HAS_STAGER = np.array([kind in _NAMES for kind in range(KINDS)], np.uint8)
