"""The CPU's tables of kernels: one for the operations and their helpers, one for the decoders."""

from importlib import import_module
from itertools import chain

from feedline.codecs import decoding, registry
from feedline.jit.background_compile import compile_aside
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


def _decoder_for(slot: int) -> EntryPoint:
    if slot == decoding.JPEG_OPEN:
        # The baseline decoder takes as long to compile as everything else that the first batch
        # needs, so the two are compiled at the same time.
        decoders = decoding.JPEG_OPEN, decoding.JPEG_IDCT, decoding.JPEG_PAINT
        operators = operations.RESAMPLE, common.FILL_TAPS, common.TRANSPOSE
        usual = chain(map(registry.entry_for, decoders), map(entry_for, operators))
        compile_aside(registry.entry_for(decoding.JPEG_BASELINE), usual)
    return registry.entry_for(slot)


DECODERS = KernelTable(decoding.SLOTS, _decoder_for)
TABLE = KernelTable(common.WRITERS + len(write.VARIANTS), entry_for)
