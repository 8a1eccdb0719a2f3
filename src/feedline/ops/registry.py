"""Which kernel carries out which operation."""

from importlib import import_module
from itertools import chain

from feedline.codecs import decoding, registry
from feedline.jit.background_compile import compile_aside
from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.ops import common, write
from feedline.plan import adjustments, erasing, operations, warps

# By module and name, so that only the kernels in use are imported.
KERNELS = {
    operations.VIEW: "ops.arrange.show",
    operations.RESAMPLE: "ops.resample.resample",
    operations.RESAMPLE_FLOAT: "ops.resample.resample_floats",
    operations.GATHER: "ops.resample.gather",
    operations.RESAMPLE_TO_FLOAT: "ops.float_resample.resample_to_floats",
    operations.FLOAT_CONTRAST: "ops.float_colour.contrast",
    operations.FLOAT_SATURATION: "ops.float_colour.saturation",
    operations.FLOAT_HUE: "ops.float_colour.hue",
    operations.FLOAT_GREY: "ops.float_colour.grey",
    operations.FLOAT_CLIP: "ops.float_colour.clip",
    operations.FLOAT_SUBTRACT: "ops.float_colour.subtract",
    operations.REVERSE_CHANNELS: "ops.float_colour.reverse_channels",
    operations.PAD: "ops.pad.pad",
    operations.AFFINE: "ops.values.affine",
    operations.TO_BYTES: "ops.values.to_bytes",
    operations.PREMULTIPLY: "ops.values.premultiply",
    operations.UNPREMULTIPLY: "ops.values.unpremultiply",
    operations.SURVEY: "ops.masks.survey",
    common.MAP_MASK: "ops.masks.map_mask",
    warps.WARP_NEAREST: "ops.warp_nearest.warp",
    erasing.ERASE: "ops.erase.erase",
    adjustments.EQUALIZE: "ops.tones.equalize",
    common.ARRANGE: "ops.arrange.arrange",
    common.TRANSPOSE: "ops.arrange.transpose",
    common.FILL_TAPS: "plan.weights.fill_taps",
    common.WRITE_MASK: "ops.write.write_mask",
}
# These have a twin for float32, whose name ends in _floats.
_TWINNED = {
    adjustments.BRIGHTNESS: "ops.tones.brightness",
    adjustments.CONTRAST: "ops.tones.contrast",
    adjustments.SOLARIZE: "ops.tones.solarize",
    adjustments.LIFT_DARKS: "ops.tones.lift_darks",
    adjustments.POSTERIZE: "ops.tones.posterize",
    adjustments.AUTOCONTRAST: "ops.tones.autocontrast",
    adjustments.SATURATION: "ops.colour.saturation",
    adjustments.HUE: "ops.colour.hue",
    adjustments.SHARPNESS: "ops.blur.sharpness",
    adjustments.GAUSSIAN_BLUR: "ops.blur.gaussian",
    adjustments.BOX_BLUR: "ops.blur.boxes",
    warps.WARP_BILINEAR: "ops.warp.bilinear",
    warps.WARP_BICUBIC: "ops.warp.bicubic",
    adjustments.GREY: "ops.colour.grey",
}
KERNELS |= _TWINNED | {
    kind + adjustments.ON_FLOATS: f"{at}_floats" for kind, at in _TWINNED.items()
}


def _entry_for(slot: int) -> EntryPoint:
    if slot >= common.WRITERS:
        return write.writer(*write.VARIANTS[slot - common.WRITERS])
    module, _, name = KERNELS[slot].rpartition(".")
    return getattr(import_module(f"feedline.{module}"), name)


def _decoder_for(slot: int) -> EntryPoint:
    if slot == decoding.JPEG_OPEN:
        # The sequential decoder takes as long to compile as all else that the first batch needs.
        decoders = decoding.JPEG_OPEN, decoding.JPEG_IDCT, decoding.JPEG_PAINT
        operators = operations.RESAMPLE, common.FILL_TAPS, common.TRANSPOSE
        usual = chain(map(registry.entry_for, decoders), map(_entry_for, operators))
        compile_aside(registry.entry_for(decoding.JPEG_BASELINE), usual)
    return registry.entry_for(slot)


DECODERS = KernelTable(decoding.SLOTS, _decoder_for)
TABLE = KernelTable(common.WRITERS + len(write.VARIANTS), _entry_for)
