"""The records that Python and the row kernels share.

Here a *row* is one source of a job, so a request with k sources for each sample has k times as
many. A *slot* is one layer of one view of one row.
"""

import numpy as np

from feedline.datasets.schema import MOST_LAYERS
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, record
from feedline.ops.common import CONTEXT
from feedline.plan.plan import PLAN
from feedline.runtime.decoding import SOURCE

# One request of a job.
REQUEST = np.dtype(
    [
        ("start", "i8"),  # its first row in the job
        ("height", "i8"),  # the size that it fixes, or zeros
        ("width", "i8"),
        ("sources", "i8"),  # for each sample
        ("calls", "i8"),  # the addresses of the two arrays of its `GivenPlans`, or zeros
        ("call_bounds", "i8"),
    ],
    align=True,
)

# The shape that a slot came out in. Ids have one channel and an item of 8.
_SHAPE = [("height", "i8"), ("width", "i8"), ("channels", "i8"), ("item", "i8")]
# `parked` is 0, or see `cpu.kernels`. A tile of a mosaic has the shape of the whole image, and its
# own corner in that.
SLOT = np.dtype([*_SHAPE, ("parked", "i8"), ("left", "i8"), ("top", "i8")], align=True)
ID_BYTES = 8

# The memory that one view's layer has in one batch. It is all zeros until that is allocated.
DESTINATION = np.dtype(
    [*_SHAPE, ("address", "i8"), ("row_stride", "i8"), ("pixel_stride", "i8")], align=True
)

FAILED, ABSENT = 1, 2  # why a row is passed over; only a mosaic's partners can be absent

JOB = np.dtype(
    [
        # `Rows` sets these.
        ("spans", "i8", MOST_LAYERS),  # for each layer, the address of a SPAN for each row
        ("layers", "i8"),
        ("target_layer", "i8"),  # 0 if there is no target
        ("target_scale", "i8"),  # as in `Options`
        ("target_fill", "i8"),  # 0, or for a target of values the address of its fill
        ("indices", "i8"),  # an int64 for each row
        ("keys", "i8"),  # likewise
        ("epochs", "i8"),  # 0, or an int64 for each row
        ("failed", "i8"),  # a byte for each row: 0, FAILED or ABSENT
        ("is_tiled", "i8"),  # whether the sources of a sample are the tiles of one image
        ("objects", "i8"),  # 0, or the address of a `tracking.TRACKING`
        ("requests", "i8"),
        ("request_count", "i8"),
        ("programs", "i8"),  # a PROGRAM for each view
        ("views", "i8"),
        ("upright", "i8"),
        ("turn_masks", "i8"),
        ("read_span", "i8"),
        ("mask_tables", "i8"),  # 0, or for each row the address of a `masks.TABLE` or 0
        ("pixel_cache", "i8"),  # 0, or the address of a `pixel_cache_kernel.CACHE`
        ("cancelled", "i8"),
        # `Batches` sets these.
        ("slots", "i8"),  # a SLOT for each row, view and layer
        ("destinations", "i8"),  # a DESTINATION for each request, view and layer
        ("placements", "i8"),  # 0, or a PLACEMENT for each row and view
        ("dtype", "i8"),  # a place in `pipeline.DTYPES`, or -1 for the type that the plan leaves
        ("interleaved", "i8"),
        ("pads", "i8"),
        ("as_list", "i8"),
        ("image_fills", "i8", 2),  # the padding's bits, if the plan leaves uint8 and if float32
        ("id_fill", "i8"),
        ("value_fill", "i8"),  # the bits of the float32 that pads a target of values
    ],
    align=True,
)

# Rows `next` to `stop`. Threads that share one take rows from it as they get free.
CURSOR = np.dtype([("next", "i8"), ("stop", "i8")], align=True)

VIEW_STATE = np.dtype(
    [
        ("plan", PLAN),
        # 0, or the address of a PIXELS for each layer of a view that waits for a Python step.
        ("paused", "i8"),
    ],
    align=True,
)

STAGES = "storage", "decoding", "augmenting"
STORAGE, DECODING, AUGMENTING = range(3)

WORKSPACE = np.dtype(
    [
        ("context", CONTEXT),
        ("sources", "i8"),  # the address of a SOURCE for each layer
        ("row", "i8"),  # the row in hand, which the next call runs again; or -1
        ("layer", "i8"),  # the layer that a status is about
        ("view_number", "i8"),  # the view that was refused, or the one that is resumed
        ("states", "i8"),  # the address of a VIEW_STATE for each view
        # 0, or the PLAN that left the sources' pixels, from which planning goes on. Those pixels
        # come from a Python step if `is_resumed`, and from the pixel cache otherwise.
        ("earlier_plan", "i8"),
        ("is_resumed", "i8"),
        ("cache_key", "i8"),
        ("clock", "i8"),
        ("nanoseconds", "i8", len(STAGES)),
    ],
    align=True,
)


@inlined
def source_of(workspace: Record, layer: int) -> Record:
    return record(workspace.sources, SOURCE, layer)


@inlined
def plan_of(workspace: Record, view: int) -> Record:
    return record(workspace.states, VIEW_STATE, view).plan


@inlined
def holds_ids(job: Record, layer: int) -> bool:
    return layer != 0 and layer != job.target_layer


@inlined
def holds_values(job: Record, layer: int) -> bool:
    return job.target_fill != 0 and layer == job.target_layer


@inlined
def asked_dtype(job: Record, layer: int) -> int:
    """As `JOB.dtype`. Values stay float32 whatever the images become."""
    return -1 if holds_values(job, layer) else job.dtype


@inlined
def plan_for_layer(job: Record, plan: Record, layer: int) -> Record:
    """The target has a plan of its own. Every other layer goes through the image's."""
    return record(plan.target if layer and layer == job.target_layer else address(plan), PLAN, 0)


@inlined
def request_of(job: Record, row: int) -> int:
    """The number of the request that a row belongs to."""
    low, high = 0, job.request_count
    while high - low > 1:
        middle = (low + high) // 2
        if record(job.requests, REQUEST, middle).start <= row:
            low = middle
        else:
            high = middle
    return low


@inlined
def slot_number(job: Record, row: int, view: int, layer: int) -> int:
    return (row * job.views + view) * job.layers + layer


@inlined
def destination_of(job: Record, slot: int) -> Record:
    each = job.views * job.layers
    return record(job.destinations, DESTINATION, request_of(job, slot // each) * each + slot % each)


@kernel
def address_in_batch(job: Record, slot: int) -> int:
    """Where a planned slot is to be written, or 0 if its batch has no place for that shape."""
    shape, place = record(job.slots, SLOT, slot), destination_of(job, slot)
    if job.pads:
        fits = shape.height <= place.height and shape.width <= place.width
    else:
        fits = shape.height == place.height and shape.width == place.width
    fits &= shape.channels == place.channels and shape.item == place.item
    row = slot // (job.views * job.layers)
    request = record(job.requests, REQUEST, request_of(job, row))
    image = (row - request.start) // (request.sources if job.is_tiled else 1)
    corner = (shape.top * place.width + shape.left) * place.pixel_stride
    return place.address + image * place.row_stride + corner if fits else 0


@inlined
def size_in_batch(job: Record, slot: int) -> tuple[int, int]:
    """The width and height of the array that a slot is written into."""
    shape, place = record(job.slots, SLOT, slot), destination_of(job, slot)
    return (shape.width, shape.height) if job.as_list else (place.width, place.height)
