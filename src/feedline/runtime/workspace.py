"""One thread's side of the row kernel: its memory, and all that the kernel turns to Python for."""

import ctypes
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from feedline.codecs import pillow
from feedline.codecs.pixels import MAX_PIXELS, PILLOW_MODES
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.ops import registry
from feedline.plan.boxes import stored_boxes
from feedline.plan.pipeline import Options
from feedline.plan.plan import shape_of
from feedline.runtime.memory_bounds import SHARED, machine_bytes
from feedline.runtime.records import CURSOR, STAGES, VIEW_STATE, WORKSPACE
from feedline.runtime.rows import run_rows

_NO_ROWS = np.zeros(1, CURSOR)
_OWN_BYTES = 128 << 20  # a row that needs more takes it from what all threads share
_PILLOW_BYTES = 12  # for each pixel: Pillow's image, a conversion of it, and the array


@dataclass
class Loose:
    """A view outside the batch: it waits for a Python step, or has another shape."""

    view: int
    plan: np.ndarray  # one PLAN
    image: np.ndarray  # [H, W, C]
    mask: np.ndarray | None
    boxes: np.ndarray | None = None  # the plan points to these, since scratch memory is reused


class Workspace:
    def __init__(self, options: Options, seek_store: int) -> None:
        self.scratch = Scratch()
        self._options = options
        self._array = np.zeros(1, WORKSPACE)
        self.record = self._array[0]
        self.record["row"], self.record["turn_masks"] = -1, options.turn_masks
        self.record["context"] = self.scratch.address, registry.TABLE.address, 0
        for name, channels in (("image", options.channels), ("mask", 0)):
            settings = self.record[name]["decoding"]
            settings["scratch"], settings["decoder_table"] = (
                self.scratch.address,
                registry.DECODERS.address,
            )
            settings["seek_store"], settings["channels"] = seek_store, channels
        settings = self.record["image"]["decoding"]
        settings["fast_idct"], settings["draft"] = options.fast_idct, options.draft
        settings["as_pillow"] = options.as_pillow
        self._given: dict[str, np.ndarray] = {}  # keeps alive what the record points to
        self.seconds: Any = Counter()  # spent in Python, by stage
        self.by_pillow = 0
        self._own_memory = self.scratch.memory
        self._borrowed: dict[str, int] = {}  # shared bytes that the row in hand has, by their use

    def run(self, job: Any, cursor: np.ndarray = _NO_ROWS, kernel: Any = run_rows) -> int:
        """Runs the row in hand and the cursor's, up to one that needs more than room or Pillow."""
        while True:
            # A large row runs alone, so that the next thread can have its memory at once.
            result = kernel(job.record, self._array, _NO_ROWS if self._borrowed else cursor)
            if result == status.OK and self._borrowed:
                self.drop_row()
            elif result == status.NO_ROOM:
                self._grow(job)
            elif result == status.UNCOMPILED:
                registry.DECODERS.fill()
                registry.TABLE.fill()
            elif result == status.NEEDS_PILLOW:
                self._decode_with_pillow(job)
            else:
                return result

    def resume(self, job: Any, row: int, loose: Loose) -> int:
        """Goes on with one view from its pixels, at the step where its plan stands."""
        self.record["row"], self.record["view_number"] = row, loose.view
        self.record["resumed"] = address_of(loose.plan)
        self._give("image", loose.image, 1)
        if loose.mask is not None:
            self._give("mask", loose.mask[:, :, None], 1)
        return self.run(job)

    def take_counts(self) -> tuple[Any, int]:
        """The seconds by stage, and the images that Pillow decoded, since the last call."""
        counts = self.seconds, self.by_pillow
        for stage, nanoseconds in zip(STAGES, self.record["nanoseconds"].tolist(), strict=True):
            self.seconds[stage] += nanoseconds / 1e9
        self.seconds, self.by_pillow, self.record["nanoseconds"] = Counter(), 0, 0
        return counts

    def drop_row(self) -> None:
        """Must follow any `run` that leaves a row in hand, since others may wait for its memory."""
        self.record["row"] = -1
        self._given.clear()
        if self._borrowed:
            self.scratch.adopt(self._own_memory)
            self._borrowed.clear()
            SHARED.release(self)

    def state(self, view: int) -> np.ndarray:
        """The `VIEW_STATE` of a view of the row in hand."""
        return self._in_scratch(
            self.record["states"] + view * VIEW_STATE.itemsize, (1,), VIEW_STATE
        )

    def loose_view(self, view: int, has_mask: bool) -> Loose | None:
        """A copy of a view that was handed over, or None if it is in the batch."""
        states = self.state(view)
        state, plan = states[0], states["plan"].copy()
        if not state["image"]:
            return None
        height, width, channels, item = shape_of(plan[0])
        dtype = np.uint8 if item == 1 else np.float32
        image = self._in_scratch(state["image"], (height, width, channels), dtype).copy()
        mask = None
        if has_mask:
            ids = self._in_scratch(state["mask"], (state["mask_height"], state["mask_width"]), "i8")
            mask = ids.astype(np.uint8 if state["mask_item"] == 1 else np.int32)
        boxes = stored_boxes(plan[0])
        plan["boxes"] = address_of(boxes)
        return Loose(view, plan, image, mask, boxes)

    def decoded(self, name: str) -> np.ndarray:
        """The [H, W, C] pixels of the "image" or the "mask" in hand, where they lie."""
        pixels, memory = self.record[name]["decoding"]["pixels"], self.scratch.memory
        at, width, height, channels, item, x_stride, y_stride, c_stride = pixels.item()
        shape, dtype = (height, width, channels), np.uint8 if item == 1 else np.int32
        return np.ndarray(
            shape, dtype, memory, at - address_of(memory), (y_stride, x_stride, c_stride)
        )

    def _in_scratch(self, address: Any, shape: tuple[Any, ...], dtype: Any) -> np.ndarray:
        memory = self.scratch.memory
        return np.ndarray(shape, dtype, memory, int(address) - address_of(memory))

    def _grow(self, job: Any) -> None:
        """Gives scratch memory twice what was wanted. Pages that are never touched cost nothing."""
        wanted = int(self.scratch.record["wanted"][0])
        size = 2 * max(wanted, self.scratch.memory.nbytes)
        if wanted <= _OWN_BYTES and not self._borrowed:
            self.scratch.adopt(np.empty(min(size, _OWN_BYTES), np.uint8))
            self._own_memory = self.scratch.memory
            return
        size = max(min(size, machine_bytes() // 2), wanted * 9 // 8)
        self.scratch.adopt(self._own_memory)  # frees what was too small before any wait
        self._borrow(job, "scratch", size)
        self.scratch.adopt(np.empty(size, np.uint8))

    def _borrow(self, job: Any, use: str, size: int) -> None:
        """Waits until the row in hand may have this much of the memory that threads share."""
        self._borrowed[use] = size
        if (total := sum(self._borrowed.values())) > machine_bytes():
            raise BadSample(
                f"it and its steps need {total / 1e9:,.1f} GB of memory, and this machine has "
                f"{machine_bytes() / 1e9:,.1f} (resize or crop it in an earlier step)"
            )
        SHARED.hold(self, total)
        if job.record["cancelled"][0]:  # or closing would wait for every large image in the queue
            raise BadSample("the pass has ended")

    def _decode_with_pillow(self, job: Any) -> None:
        started, is_mask = time.perf_counter(), self.record["context"]["is_mask"]
        samples, options = job.samples, self._options

        def make_room(pixels: int) -> None:
            if pixels * _PILLOW_BYTES > _OWN_BYTES:
                self._borrow(job, "mask" if is_mask else "image", pixels * _PILLOW_BYTES)

        span = (samples.layers[1] if is_mask else samples.layers[0])[self.record["row"]]
        data = ctypes.string_at(int(span["data"]), int(span["length"]))
        try:
            if is_mask:
                in_colour = bool(self.record["mask"]["decoding"]["channels"])
                ids = _stored_mask(data, span["shape"], in_colour, options.partial_tiffs, make_room)
                self._give("mask", ids, 1)
            elif span["shape"][2]:
                self._give("image", _converted(data, span["shape"], options.channels), 1)
            else:
                asked = options.channels, options.draft, options.as_pillow, options.partial_tiffs
                self._give("image", *pillow.decode_image(data, *asked, make_room))
                self.by_pillow += 1
        except BadSample as error:
            raise BadSample(f"its mask: {error}") if is_mask else error from error.__cause__
        finally:
            self.seconds["decoding"] += time.perf_counter() - started

    def _give(self, name: str, pixels: np.ndarray, orientation: int) -> None:
        item = pixels.itemsize
        if pixels.strides[2] != item or not 0 < pixels.strides[1] <= 4 * item:
            pixels = np.ascontiguousarray(pixels)
        height, width, channels = pixels.shape
        # NumPy's stride along an axis of one is arbitrary.
        x_stride = pixels.strides[1] if width > 1 else channels * item
        self._given[name], source = pixels, self.record[name]
        source["given"] = (
            address_of(pixels), width, height, channels, item, x_stride, pixels.strides[0], item,
        )  # fmt: skip
        source["decoding"]["orientation"] = orientation


def _converted(data: bytes, shape: np.ndarray, channels: int) -> np.ndarray:
    """Plain pixels with another number of channels, as Pillow converts them."""
    height, width, stored = shape.tolist()
    if not (0 < height * width <= MAX_PIXELS and stored <= 4 and len(data) >= shape.prod()):
        raise BadSample(f"an array of shape {height}x{width}x{stored} is not an image")
    image = Image.frombytes(PILLOW_MODES.get(stored, "LA"), (width, height), data)
    return np.asarray(image.convert(PILLOW_MODES[channels])).reshape(height, width, channels)


def _stored_mask(
    data: bytes, shape: np.ndarray, in_colour: bool, partial_tiff: bool, make_room: pillow.MakeRoom
) -> np.ndarray:
    """[H, W, C]: one channel of values, or three of colour."""
    if shape[2]:
        return _converted(data, shape, 3)
    if in_colour:
        return pillow.decode_image(data, partial_tiff=partial_tiff, make_room=make_room)[0]
    return np.atleast_3d(pillow.decode_mask(data, partial_tiff, make_room))
