"""The CPU's tables of kernels: one for the operations and their helpers, one for the decoders."""

from importlib import import_module

from feedline.codecs import decoding, registry
from feedline.jit.background_compile import compiling_side_by_side
from feedline.jit.kernel import EntryPoint
from feedline.jit.table import KernelTable
from feedline.ops import common, write
from feedline.plan import masks, operations

# Kernels are named, so that only those in use are imported.
KERNELS = {kind: f"ops.{found.kernel}" for kind, found in enumerate(operations.DECLARATIONS)} | {
    masks.COUNT_CLASSES: "ops.masks.count_classes",
    common.ARRANGE: "ops.arrange.arrange",
    common.TRANSPOSE: "ops.arrange.transpose",
    common.FILL_TAPS: "plan.weights.fill_taps",
    common.WRITE_MASK: "ops.write.write_mask",
    common.FILL_MARGINS: "ops.write.fill_margins",
    common.COPY_PLANES: "ops.write.write_planes",
    common.MAP_MASK: "ops.masks.map_mask",
    common.DEEPEN: "plan.deep.deepen",
    common.KEEP_VALUES: "plan.deep.keep_values",
}


def entry_for(slot: int) -> EntryPoint:
    if slot >= common.WRITERS:
        return write.writer(*write.VARIANTS[slot - common.WRITERS])
    module, _, name = KERNELS[slot].rpartition(".")
    return getattr(import_module(f"feedline.{module}"), name)


def jpeg_kernels() -> list[EntryPoint]:
    """Those that nearly every JPEG needs, starting with the slowest to compile."""
    slots = decoding.JPEG_BASELINE, decoding.JPEG_OPEN, decoding.JPEG_PAINT, decoding.JPEG_IDCT
    return [*map(registry.entry_for, slots)]


def resizing_kernels() -> list[EntryPoint]:
    return [*map(entry_for, (operations.RESAMPLE, common.FILL_TAPS, common.TRANSPOSE))]


def _decoder_for(slot: int) -> EntryPoint:
    if slot == decoding.JPEG_OPEN and registry.entry_for(decoding.JPEG_BASELINE).is_missing():
        # No name foretold these JPEGs, or `engine.first_start` would have compiled their kernels.
        with compiling_side_by_side([*jpeg_kernels(), *resizing_kernels()], cores=2):
            pass
    return registry.entry_for(slot)


DECODERS = KernelTable(decoding.SLOTS, _decoder_for)
TABLE = KernelTable(common.WRITERS + len(write.VARIANTS), entry_for)
