"""What the loader's kernel calls on a record that it has read: check it, and find its image."""

import numpy as np
from numba import float32, uint32

from feedline.formats.example import BYTES, FEATURE, FLOATS, INTEGERS, find_features, read_values
from feedline.formats.tfrecord import FOOTER, HEADER, is_intact
from feedline.formats.window import NO_FILE, WINDOW
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, copy, load, record, stack_bytes, store
from feedline.jit.scratch import take
from feedline.storage.spans import CHANGED, SPAN

# The order of the features that a context asks for. It may stop after the image.
IMAGE, YMIN, XMIN, YMAX, XMAX, FLAT_BOXES, HEIGHT, WIDTH = range(8)

CONTEXT = np.dtype(
    [("crc", "i8"), ("features", "i8"), ("count", "i8")],  # the CRC is the one that `open` saw
    align=True,
)

DAMAGED, NOT_EXAMPLE, NO_IMAGE, BAD_BOXES = range(-13, -9)

_FEATURE_BYTES = FEATURE.itemsize
_ALL_FEATURES_BYTES = 8 * _FEATURE_BYTES


@inlined
def _float_count(features: int, index: int) -> int:
    feature = record(features, FEATURE, index)
    return feature.count if feature.kind == FLOATS else 0


@inlined
def _boxes(span: Record, window: Record, features: int, scratch: int) -> int:
    """Boxes come as four lists of equal length, or as one list of fours."""
    flat, first = _float_count(features, FLAT_BOXES), _float_count(features, YMIN)
    for side in range(XMIN, XMAX + 1):
        if _float_count(features, side) != first or flat % 4:
            span.problem = BAD_BOXES
            return status.UNREADABLE
    lists, each = (4, first) if first else (1, flat)
    span.box_count = lists * each // 4
    if each == 0:
        return status.OK
    span.boxes, pairs = take(scratch, 4 * lists * each), take(scratch, 16 * each)
    if span.boxes == 0 or pairs == 0:
        return status.NO_ROOM
    for side in range(lists):
        feature = record(features, FEATURE, YMIN + side if first else FLAT_BOXES)
        read_values(window, feature, pairs, each)
        for i in range(each):
            store(span.boxes + 4 * (lists * i + side), load(pairs + 16 * i, float32))
    return status.OK


@inlined
def _note_plain_pixels(span: Record, height: Record, width: Record) -> None:
    for side in (height, width):
        if side.kind != INTEGERS or side.count != 1 or not 0 < side.value <= span.length:
            return
    channels, rest = divmod(span.length, height.value * width.value)
    if rest == 0 and channels in (1, 3, 4):
        span.shape[0], span.shape[1], span.shape[2] = height.value, width.value, channels


@entry
def unwrap_record(span_at: int, scratch: int) -> int:
    span = record(span_at, SPAN, 0)
    context, data, size = record(span.context, CONTEXT, 0), span.data, span.length
    window, features = record(stack_bytes(64), WINDOW, 0), stack_bytes(_ALL_FEATURES_BYTES)
    window.data, window.offset, window.length, window.file = data, 0, size, NO_FILE
    copy(features, context.features, context.count * _FEATURE_BYTES)
    image = record(features, FEATURE, IMAGE)
    if not is_intact(data, size):
        span.problem = DAMAGED
    elif load(data + size - FOOTER, uint32) != context.crc:
        span.problem = CHANGED
    elif not find_features(window, HEADER, size - FOOTER, features, context.count):
        span.problem = NOT_EXAMPLE
    elif image.kind != BYTES or image.count != 1:
        span.problem = NO_IMAGE
    else:
        span.data, span.length = data + image.value, image.size
        if context.count > WIDTH:
            height, width = record(features, FEATURE, HEIGHT), record(features, FEATURE, WIDTH)
            _note_plain_pixels(span, height, width)
        return _boxes(span, window, features, scratch) if context.count > FLAT_BOXES else status.OK
    return status.UNREADABLE
