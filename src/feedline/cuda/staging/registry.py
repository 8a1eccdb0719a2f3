"""Which operations the GPU can carry out, and which entry point adds the tasks of each."""

from importlib import import_module

import numpy as np

from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.ops.registry import KERNELS
from feedline.plan import adjustments, erasing, operations, warps

JPEG = operations.KINDS  # the slot after the operations'

# By module and name. An operation that is not listed runs on the CPU, with all that precede it.
_STAGERS = {
    operations.VIEW: "operations.view",
    operations.RESAMPLE: "operations.resample",
    operations.RESAMPLE_FLOAT: "operations.resample",
    operations.RESAMPLE_TO_FLOAT: "operations.resample",
    operations.PAD: "operations.pad",
    operations.AFFINE: "adjustments.scale",
    operations.TO_BYTES: "adjustments.scale",
    operations.FLOAT_CONTRAST: "adjustments.adjust_floats",
    operations.FLOAT_SATURATION: "adjustments.adjust_floats",
    operations.FLOAT_HUE: "adjustments.adjust_floats",
    operations.FLOAT_GREY: "adjustments.adjust_floats",
    operations.FLOAT_CLIP: "adjustments.adjust_floats",
    operations.FLOAT_SUBTRACT: "adjustments.adjust_floats",
    operations.REVERSE_CHANNELS: "adjustments.adjust_floats",
    adjustments.EQUALIZE: "adjustments.adjust",
    warps.WARP_NEAREST: "operations.warp_nearest",
    erasing.ERASE: "adjustments.erase",
    JPEG: "jpeg.stage_jpeg",
}
_FOR_BOTH_TYPES = {
    adjustments.BRIGHTNESS: "adjustments.adjust",
    adjustments.CONTRAST: "adjustments.adjust",
    adjustments.SATURATION: "adjustments.adjust",
    adjustments.SHARPNESS: "adjustments.adjust",
    adjustments.HUE: "adjustments.adjust",
    adjustments.GREY: "adjustments.adjust",
    adjustments.SOLARIZE: "adjustments.adjust",
    adjustments.LIFT_DARKS: "adjustments.adjust",
    adjustments.POSTERIZE: "adjustments.adjust",
    adjustments.AUTOCONTRAST: "adjustments.adjust",
    adjustments.GAUSSIAN_BLUR: "adjustments.gaussian",
    adjustments.BOX_BLUR: "adjustments.boxes",
    warps.WARP_BILINEAR: "operations.warp",
    warps.WARP_BICUBIC: "operations.warp",
}
_STAGERS |= {k + on: at for k, at in _FOR_BOTH_TYPES.items() for on in (0, adjustments.ON_FLOATS)}


def _entry_for(slot: int) -> EntryPoint:
    module, _, name = _STAGERS[slot].partition(".")
    return getattr(import_module(f"feedline.cuda.staging.{module}"), name)


STAGERS = KernelTable(JPEG + 1, _entry_for)
HAS_TWIN = np.isin(np.arange(operations.KINDS), list(_STAGERS)).astype(np.uint8)


def name_of(kind: int) -> str:
    return KERNELS[kind].rpartition(".")[2]
