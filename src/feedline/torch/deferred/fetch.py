"""The state of the fetch that a thread is in. Outside one, nothing is deferred."""

import inspect
import itertools
import threading
import weakref
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from feedline.codecs.seek_store import SeekStore
from feedline.torch.deferred.memory import TensorPool
from feedline.torch.deferred.recipe import Source
from feedline.torch.deferred.render import IndexName, seek_store

if TYPE_CHECKING:
    from feedline.torch.deferred.image import DeferredImage
    from feedline.torch.deferred.tensor import Pending

_MOSTLY = 0.8
_numbers = itertools.count()


@dataclass
class Tally:
    """What became of the images of some fetches."""

    opened: int = 0  # JPEG and PNG files
    deferred: int = 0  # those that our decoders took
    forced: int = 0  # those of which a call needed pixels before collation
    first_forcing_call: str = ""
    has_opencv: bool = False
    rules: set[str] = field(default_factory=set)  # the names of those that were used

    def add(self, other: "Tally") -> None:
        self.opened += other.opened
        self.deferred += other.deferred
        self.forced += other.forced
        self.first_forcing_call = self.first_forcing_call or other.first_forcing_call
        self.has_opencv |= other.has_opencv
        self.rules |= other.rules

    @property
    def mostly_reached_collation(self) -> bool:
        """Whether most deferred images became tensors without their pixels being needed."""
        has_tensors = not self.rules.isdisjoint(("to_tensor", "pil_to_tensor"))
        return has_tensors and 2 * self.forced <= self.deferred

    def described(self) -> tuple[str, bool]:
        """The line for the log, and whether it tells of something slow."""
        if not self.opened:
            line = (
                "this loader runs at PyTorch's speed: its dataset opens no JPEG or PNG with Pillow."
            )
            advice = " If it reads with OpenCV, docs/moving/opencv.md shows how to use fl.Loader."
            return line + advice * self.has_opencv, self.has_opencv
        decoded = min(self.deferred / self.opened, 1)
        late = max(decoded - self.forced / self.opened, 0)
        line = (
            f"of the first {self.opened} images, {decoded:.0%} were decoded by Feedline and "
            f"{late:.0%} were made straight into the batch."
        )
        if self.first_forcing_call:
            line += f" The first call that needed pixels was {self.first_forcing_call}."
        if decoded < _MOSTLY:
            line += (
                " Pillow keeps modes other than RGB and L, files after draft(), and thumbnails"
                " whose pixels are needed."
            )
        return line, self.forced > (1 - _MOSTLY) * self.opened


@dataclass
class Fetch:
    """One call of a dataset's `__getitem__` for each sample, and then of the collate_fn."""

    index_name: IndexName
    threads: int
    batch_pool: TensorPool
    image_pool: TensorPool  # for single images, which a dataset may keep for good
    number: int = field(default_factory=_numbers.__next__)
    tally: Tally = field(default_factory=Tally)
    starts_pass: bool = False
    is_collating: bool = False
    defers_thumbnails: bool = True  # That pays only if their tensors are made at collation.
    # The bytes of the files that are held, less those of the tensors that PyTorch would hold.
    extra_bytes: int = 0
    images: "list[weakref.ref[DeferredImage]]" = field(default_factory=list)
    tensors: "list[weakref.ref[Pending]]" = field(default_factory=list)

    @cached_property
    def store(self) -> SeekStore:
        return seek_store(self.index_name, self.starts_pass)


class _ThisThread(threading.local):
    fetch: Fetch | None = None

    def __init__(self) -> None:
        # Those that were still deferred when their fetch ended, by identity.
        self.kept_images: weakref.WeakValueDictionary[int, DeferredImage]
        self.kept_images = weakref.WeakValueDictionary()


this_thread = _ThisThread()


def note_forced(source: Source) -> None:
    """Must be called just before a source's pixels are made for a call that needs them."""
    if (fetch := this_thread.fetch) is not None and source.pixels is None and not source.decodes:
        fetch.tally.forced += 1
        fetch.tally.first_forcing_call = fetch.tally.first_forcing_call or _forcing_call()


def _forcing_call() -> str:
    """Names the function that asked for pixels, and the call into Pillow by which it did."""
    frame, called = inspect.currentframe(), ""
    while frame is not None:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("PIL."):
            called = f"{module}.{name}, in "
        elif not module.startswith(("feedline.", "torch.")):
            return f"{called}{module}.{name} (line {frame.f_lineno})"
        frame = frame.f_back
    return "unknown"
