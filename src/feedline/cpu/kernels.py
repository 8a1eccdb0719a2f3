"""Which kernel carries out which operation."""

from importlib import import_module

from feedline.cpu import images, output
from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.plan import operations

# By module and name, so that only the kernels in use are imported.
_KERNELS = {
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
    images.ARRANGE: "cpu.arrange.arrange",
    images.TRANSPOSE: "cpu.arrange.transpose",
    images.FILL_TAPS: "plan.weights.fill_taps",
    images.WRITE_MASK: "cpu.output.write_mask",
}


def _entry_for(slot: int) -> EntryPoint:
    if slot >= images.WRITERS:
        return output.writer(*output.VARIANTS[slot - images.WRITERS])
    module, _, name = _KERNELS[slot].rpartition(".")
    return getattr(import_module(f"feedline.{module}"), name)


TABLE = KernelTable(images.WRITERS + len(output.VARIANTS), _entry_for)
