"""The records that the row kernel and Python share."""

import numpy as np

from feedline.ops.common import CONTEXT
from feedline.plan.plan import PLAN
from feedline.runtime.decoding import SOURCE

# What a view's place in the batch holds. A view that comes out otherwise is handed to Python.
FORM = np.dtype(
    [
        ("height", "i8"),
        ("width", "i8"),
        ("channels", "i8"),
        ("item", "i8"),  # as the plan leaves it
        ("mask_height", "i8"),
        ("mask_width", "i8"),
        ("writer", "i8"),
        ("scaling_writer", "i8"),  # takes uint8 and the plan's last AFFINE; 0 if there is none
    ],
    align=True,
)

JOB = np.dtype(
    [
        ("images", "i8"),  # the address of a SPAN for each row
        ("masks", "i8"),  # likewise, or 0
        ("keys", "i8"),  # an int64 for each row
        ("failed", "i8"),  # a byte for each row, set for those to pass over
        ("targets", "i8"),  # for each row and view, the addresses of the image and of the mask
        ("forms", "i8"),  # a FORM for each view
        ("programs", "i8"),  # a PROGRAM for each view
        ("views", "i8"),
        ("upright", "i8"),
        ("read_span", "i8"),
        ("plain_writers", "i8"),  # the address of `output.PLAIN_WRITERS`
        ("cancelled", "i8"),
        ("mask_tables", "i8"),  # 0, or for each row the address of a `masks.TABLE` or 0
        ("pixel_cache", "i8"),  # 0, or the address of a `cached.CACHE`
    ],
    align=True,
)

# Rows `next` to `stop`. Threads that share one take rows from it as they get free.
CURSOR = np.dtype([("next", "i8"), ("stop", "i8")], align=True)

VIEW_STATE = np.dtype(
    [
        ("plan", PLAN),
        # For a view that is handed to Python: its [H, W, C] image and int64 mask, in scratch.
        ("image", "i8"),
        ("mask", "i8"),
        ("mask_height", "i8"),
        ("mask_width", "i8"),
        ("mask_item", "i8"),
    ],
    align=True,
)

STAGES = "storage", "decoding", "augmenting"
STORAGE, DECODING, AUGMENTING = range(3)

WORKSPACE = np.dtype(
    [
        ("context", CONTEXT),
        ("image", SOURCE),
        ("mask", SOURCE),
        ("row", "i8"),  # the row in hand, which the next call runs again; or -1
        ("resumed", "i8"),  # 0, or the PLAN of the one view that goes on from the given pixels
        ("cached", "i8"),  # 0, or the PLAN that left the pixels which the pixel cache has given
        ("cache_key", "i8"),
        ("view_number", "i8"),  # that view, or the one that was refused
        ("states", "i8"),  # the address of a VIEW_STATE for each view
        ("clock", "i8"),
        ("nanoseconds", "i8", 3),
        ("turn_masks", "i8"),  # as in `Options`
    ],
    align=True,
)
