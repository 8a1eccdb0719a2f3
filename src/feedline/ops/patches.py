"""Cuts images into patches, scaling and casting the values on the way."""

from functools import cache

import numpy as np
from numba import float32, int64, uint8

from feedline.jit import status
from feedline.jit.float16 import to_bfloat16, to_float16
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, fill, load, pointer, record, store
from feedline.jit.vector import Vec, convert
from feedline.ops.write import ITEM_BYTES

# One batch to cut. A *run* is the values that lie side by side in a line of a patch.
CUTTING = np.dtype(
    [
        ("images", "i8"),  # Each fills the start of its row, with planes one after another.
        ("row_bytes", "i8"),
        ("count", "i8"),
        ("grids", "i8"),  # int64 [count, 2]: each image's height and width in patches
        ("planes", "i8"),
        ("merge", "i8"),  # the side of a block in patches, which divides every grid
        ("frames", "i8"),
        ("most", "i8"),  # the patches to which each image is padded, or 0
        ("scaling", "i8"),  # float32 [planes, 2, run]: factors, and then shifts
        ("out", "i8"),
    ]
)


@inlined
def _unchanged(values: Vec) -> Vec:
    return values


@cache
def cutter(item: int, dtype: str, side: int, run: int) -> EntryPoint:
    """The kernel for values of `item` bytes, and patches with this side and this run."""
    stored, floats = Vec(uint8 if item == 1 else float32, run), Vec(float32, run)
    casts = {"float16": to_float16(run), "bfloat16": to_bfloat16(run)}
    cast, written = casts.get(dtype, _unchanged), run * ITEM_BYTES[dtype]

    @inlined
    def write_patch(job: Record, corner: int, pitch: int, plane_bytes: int, out: int) -> int:
        """Returns the address after the patch."""
        for plane in range(job.planes):
            scale = load(job.scaling + 8 * run * plane, floats)
            shift = load(job.scaling + 8 * run * plane + 4 * run, floats)
            for y in range(side):
                line = load(corner + plane * plane_bytes + y * pitch, stored)
                values = cast(convert(line, floats) * scale + shift)
                for frame in range(job.frames):
                    store(out + (frame * side + y) * written, values)
            out += job.frames * side * written
        return out

    def cut(job_at: int) -> int:
        """Bounds: a vector is exactly a run, and the caller has sized `out` from the grids."""
        job = record(job_at, CUTTING, 0)
        out, grids, merge = job.out, pointer(job.grids, int64), job.merge
        for i in range(job.count):
            down, across = grids[2 * i], grids[2 * i + 1]
            image, pitch = job.images + i * job.row_bytes, across * run * item
            for top in range(0, down, merge):
                for left in range(0, across, merge):
                    for y in range(top, top + merge):
                        for x in range(left, left + merge):
                            corner = image + y * side * pitch + x * run * item
                            out = write_patch(job, corner, pitch, down * side * pitch, out)
            spare = max(job.most - down * across, 0) * job.planes * job.frames * side * written
            fill(out, 0, spare)
            out += spare
        return status.OK

    return entry(cut)
