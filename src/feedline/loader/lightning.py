"""What Lightning needs from a loader that is not PyTorch's.

Lightning tells such a loader nothing, so the call stack shows when it is Lightning that asks.
"""

import sys
from collections.abc import Iterator
from itertools import islice, pairwise
from types import FrameType
from typing import NamedTuple

from feedline.engine.device_output import DeviceOutput, as_tensor
from feedline.loader.progress import Position, TrackedBatch

_PACKAGES = "lightning.pytorch.", "pytorch_lightning."
_TRAINING_LOOPS = "loops.fit_loop", "loops.training_epoch_loop"
_LOOPS = *_TRAINING_LOOPS, "loops.evaluation_loop", "loops.prediction_loop"


class Needs(NamedTuple):
    """How a pass must differ because Lightning is the one that iterates it."""

    # It validates and saves after `len(loader)` training batches, and never if fewer come.
    every_batch: bool = False
    # Without a length it takes each batch a step early, so a saved state has to lag by one.
    reads_ahead: bool = False
    # It moves only tensors to the model's device.
    tensors: bool = False


def needs() -> Needs:
    """Finds out from the call stack what Lightning needs. Call it at a pass's first `next`."""
    callers = _callers()
    wrapped = False
    for module, frame in callers:
        if module == "loops.fetchers":
            loop = next((name for name, _ in callers if name in _LOOPS), None)
            fetcher = frame.f_locals["self"]
            ahead = getattr(fetcher, "prefetch_batches", 0) and fetcher.length is None
            return Needs(loop in _TRAINING_LOOPS, bool(ahead), tensors=not wrapped)
        wrapped |= module is None  # a user's wrapper expects the batches that it asked for
    return Needs()


def batches_in_its_epoch() -> float | None:
    """How many batches Lightning takes in an epoch, which may be infinite.

    It is None unless the caller is Lightning's training loop, by way of `set_epoch`.
    """
    for (_, caller), (loop, frame) in islice(pairwise(_callers()), 1):
        if caller.f_code.co_name == "_set_sampler_epoch" and loop in _TRAINING_LOOPS:
            return frame.f_locals["self"].trainer.num_training_batches
    return None


def lagging(batches: Iterator[TrackedBatch], start: Position) -> Iterator[TrackedBatch]:
    """Gives each batch the position from before it."""
    for batch, position in batches:
        yield batch, start
        start = position


def as_tensors(batches: Iterator[TrackedBatch], output: DeviceOutput) -> Iterator[TrackedBatch]:
    """The batches as `device="cpu"` gives them."""
    for batch, position in batches:
        yield output.each_value(batch, as_tensor), position


def _callers() -> Iterator[tuple[str | None, FrameType]]:
    """The frames outside Feedline, innermost first, each with its module's name in Lightning."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        name = frame.f_globals.get("__name__") or ""
        if not name.startswith("feedline."):
            inside = (name.removeprefix(top) for top in _PACKAGES if name.startswith(top))
            yield next(inside, None), frame
