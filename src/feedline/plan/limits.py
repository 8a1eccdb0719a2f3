"""Checks that an operation stays within the limit on an image's pixels."""

from feedline.codecs.pixels import MAX_PIXELS
from feedline.jit.kernel import inlined
from feedline.jit.memory import record
from feedline.plan.operations import WINDOWED, WINDOWED_KINDS
from feedline.plan.weights import reach


@inlined
def too_large(operation_at: int) -> bool:
    """Whether the result, or the image between the two passes of a resize, has too many pixels.

    Resizing goes across first, so it holds every row that it reads at the new width.
    """
    operation = record(operation_at, WINDOWED, 0)
    most_rows = MAX_PIXELS // operation.width
    if operation.height > most_rows:
        return True
    if operation.kind >= WINDOWED_KINDS or operation.y.length <= most_rows:
        return False
    return reach(operation.y, operation.filter)[1] > most_rows
