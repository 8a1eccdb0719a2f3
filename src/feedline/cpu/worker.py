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
from feedline.cpu import kernels
from feedline.cpu.records import CURSOR, STAGES, VIEW_STATE, WORKER
from feedline.cpu.rows import run_rows
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.plan.boxes import stored_boxes
from feedline.plan.pipeline import Options
from feedline.plan.plan import shape_of

_NO_ROWS = np.zeros(1, CURSOR)


@dataclass
class Loose:
    """A view outside the batch: it waits for a Python step, or has another shape."""

    view: int
    plan: np.ndarray  # one PLAN
    image: np.ndarray  # [H, W, C]
    mask: np.ndarray | None
    boxes: np.ndarray | None = None  # the plan points to these, since scratch memory is reused


class Worker:
    def __init__(self, options: Options, seek_store: int) -> None:
        self.scratch = Scratch()
        self._options = options
        self._array = np.zeros(1, WORKER)
        self.record = self._array[0]
        self.record["row"] = -1
        self.record["context"] = self.scratch.address, kernels.TABLE.address, 0
        for name, channels in (("image", options.channels), ("mask", 0)):
            settings = self.record[name]["decoding"]
            settings["scratch"], settings["routines"] = (
                self.scratch.address,
                kernels.DECODERS.address,
            )
            settings["seek_store"], settings["channels"] = seek_store, channels
        settings = self.record["image"]["decoding"]
        settings["fast_idct"], settings["draft"] = options.fast_idct, options.draft
        settings["as_pillow"] = options.as_pillow
        self._given: dict[str, np.ndarray] = {}  # keeps alive what the record points to
        self.seconds: Any = Counter()  # spent in Python, by stage
        self.by_pillow = 0

    def run(self, job: Any, cursor: np.ndarray = _NO_ROWS, kernel: Any = run_rows) -> int:
        """Runs the row in hand and the cursor's, up to one that needs more than room or Pillow."""
        while True:
            result = kernel(job.record, self._array, cursor)
            if result == status.NO_ROOM:
                self.scratch.grow()
            elif result == status.UNCOMPILED:
                kernels.DECODERS.fill()
                kernels.TABLE.fill()
            elif result == status.FOREIGN:
                self._decode_with_pillow(job.samples)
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
        self.record["row"] = -1
        self._given.clear()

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
        at, width, height, channels, item, x_step, y_step, c_step = pixels.item()
        shape, dtype = (height, width, channels), np.uint8 if item == 1 else np.int32
        return np.ndarray(shape, dtype, memory, at - address_of(memory), (y_step, x_step, c_step))

    def _in_scratch(self, address: Any, shape: tuple[Any, ...], dtype: Any) -> np.ndarray:
        memory = self.scratch.memory
        return np.ndarray(shape, dtype, memory, int(address) - address_of(memory))

    def _decode_with_pillow(self, samples: Any) -> None:
        started, is_mask = time.perf_counter(), self.record["context"]["is_mask"]
        span = (samples.masks if is_mask else samples.images)[self.record["row"]]
        data = ctypes.string_at(int(span["data"]), int(span["length"]))
        try:
            if is_mask:
                in_colour = bool(self.record["mask"]["decoding"]["channels"])
                self._give("mask", _stored_mask(data, span["shape"], in_colour), 1)
            elif span["shape"][2]:
                self._give("image", _converted(data, span["shape"], self._options.channels), 1)
            else:
                options = self._options
                asked = options.channels, options.draft, options.as_pillow
                self._give("image", *pillow.decode_image(data, *asked))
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
        x_step = pixels.strides[1] if width > 1 else channels * item
        self._given[name], source = pixels, self.record[name]
        source["given"] = (
            address_of(pixels), width, height, channels, item, x_step, pixels.strides[0], item,
        )  # fmt: skip
        source["decoding"]["orientation"] = orientation


def _converted(data: bytes, shape: np.ndarray, channels: int) -> np.ndarray:
    """Plain pixels with another number of channels, as Pillow converts them."""
    height, width, stored = shape.tolist()
    if not (0 < height * width <= MAX_PIXELS and stored <= 4 and len(data) >= shape.prod()):
        raise BadSample(f"an array of shape {height}x{width}x{stored} is not an image")
    image = Image.frombytes(PILLOW_MODES.get(stored, "LA"), (width, height), data)
    return np.asarray(image.convert(PILLOW_MODES[channels])).reshape(height, width, channels)


def _stored_mask(data: bytes, shape: np.ndarray, in_colour: bool) -> np.ndarray:
    """[H, W, C]: one channel of values, or three of colour."""
    if shape[2]:
        return _converted(data, shape, 3)
    return pillow.decode_image(data)[0] if in_colour else np.atleast_3d(pillow.decode_mask(data))
