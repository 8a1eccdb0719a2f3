"""Which kernel carries out which operation."""

from importlib import import_module
from itertools import chain

from feedline.codecs import decoding, routines
from feedline.cpu import images, output
from feedline.jit.aside import compile_aside
from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.plan import adjustments, erasing, operations, warps

# By module and name, so that only the kernels in use are imported.
KERNELS = {
    operations.VIEW: "cpu.arrange.show",
    operations.RESAMPLE: "cpu.resample.resample",
    operations.RESAMPLE_FLOAT: "cpu.resample.resample_floats",
    operations.GATHER: "cpu.resample.gather",
    operations.RESAMPLE_TO_FLOAT: "cpu.float_resample.resample_to_floats",
    operations.FLOAT_CONTRAST: "cpu.float_colour.contrast",
    operations.FLOAT_SATURATION: "cpu.float_colour.saturation",
    operations.FLOAT_HUE: "cpu.float_colour.hue",
    operations.FLOAT_GREY: "cpu.float_colour.grey",
    operations.FLOAT_CLIP: "cpu.float_colour.clip",
    operations.FLOAT_SUBTRACT: "cpu.float_colour.subtract",
    operations.REVERSE_CHANNELS: "cpu.float_colour.reverse_channels",
    operations.PAD: "cpu.pad.pad",
    operations.AFFINE: "cpu.values.affine",
    operations.TO_BYTES: "cpu.values.to_bytes",
    operations.PREMULTIPLY: "cpu.values.premultiply",
    operations.UNPREMULTIPLY: "cpu.values.unpremultiply",
    operations.SURVEY: "cpu.masks.survey",
    images.MAP_MASK: "cpu.masks.map_mask",
    warps.WARP_NEAREST: "cpu.warp_nearest.warp",
    erasing.ERASE: "cpu.erase.erase",
    adjustments.EQUALIZE: "cpu.tones.equalize",
    images.ARRANGE: "cpu.arrange.arrange",
    images.TRANSPOSE: "cpu.arrange.transpose",
    images.FILL_TAPS: "plan.weights.fill_taps",
    images.WRITE_MASK: "cpu.output.write_mask",
}
# These have a twin for float32, whose name ends in _floats.
_TWINNED = {
    adjustments.BRIGHTNESS: "cpu.tones.brightness",
    adjustments.CONTRAST: "cpu.tones.contrast",
    adjustments.SOLARIZE: "cpu.tones.solarize",
    adjustments.LIFT_DARKS: "cpu.tones.lift_darks",
    adjustments.POSTERIZE: "cpu.tones.posterize",
    adjustments.AUTOCONTRAST: "cpu.tones.autocontrast",
    adjustments.SATURATION: "cpu.colour.saturation",
    adjustments.HUE: "cpu.colour.hue",
    adjustments.SHARPNESS: "cpu.blur.sharpness",
    adjustments.GAUSSIAN_BLUR: "cpu.blur.gaussian",
    adjustments.BOX_BLUR: "cpu.blur.boxes",
    warps.WARP_BILINEAR: "cpu.warp.bilinear",
    warps.WARP_BICUBIC: "cpu.warp.bicubic",
    adjustments.GREY: "cpu.colour.grey",
}
KERNELS |= _TWINNED | {
    kind + adjustments.ON_FLOATS: f"{at}_floats" for kind, at in _TWINNED.items()
}


def _entry_for(slot: int) -> EntryPoint:
    if slot >= images.WRITERS:
        return output.writer(*output.VARIANTS[slot - images.WRITERS])
    module, _, name = KERNELS[slot].rpartition(".")
    return getattr(import_module(f"feedline.{module}"), name)


def _decoder_for(slot: int) -> EntryPoint:
    if slot == decoding.JPEG_OPEN:
        # The sequential decoder takes as long to compile as all else that the first batch needs.
        decoders = decoding.JPEG_OPEN, decoding.JPEG_IDCT, decoding.JPEG_PAINT
        operators = operations.RESAMPLE, images.FILL_TAPS, images.TRANSPOSE
        usual = chain(map(routines.entry_for, decoders), map(_entry_for, operators))
        compile_aside(routines.entry_for(decoding.JPEG_BASELINE), usual)
    return routines.entry_for(slot)


DECODERS = KernelTable(decoding.SLOTS, _decoder_for)
TABLE = KernelTable(images.WRITERS + len(output.VARIANTS), _entry_for)
