"""A thread's memory for running rows, and the pool from which threads take it."""

import ctypes
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from feedline.codecs import pillow
from feedline.codecs.decoding import BOUNDED, UNBOUNDED, VALUES
from feedline.codecs.pixels import MAX_PIXELS, PILLOW_MODES, Colour
from feedline.datasets.schema import Schema
from feedline.errors import BadSample, ConfigError
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.ops import registry
from feedline.plan.pipeline import Options, Pipeline
from feedline.runtime.decoding import SOURCE
from feedline.runtime.memory_bounds import SHARED, machine_bytes
from feedline.runtime.objects.moved import flip_order_of
from feedline.runtime.permits import PERMIT
from feedline.runtime.records import STAGES, VIEW_STATE, WORKSPACE

_OWN_BYTES = 128 << 20  # A row that needs more borrows it from what all threads share.
_PILLOW_BYTES = 12  # for each pixel: Pillow's image, a conversion of it, and the array


@dataclass
class Counts:
    """What one thread has done, in the terms of `Stats`."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    decoded_by_pillow: int = 0
    decoded_on_gpu: int = 0
    ran_on_cpu: Counter[str] = field(default_factory=Counter)


class Workspace:
    """The memory in which one thread runs one row at a time."""

    def __init__(self, options: Options, schema: Schema, seek_store: int) -> None:
        self.scratch, self.counts = Scratch(), Counts()
        self.array, self.permit = np.zeros(1, WORKSPACE), np.zeros(1, PERMIT)
        self.sources = np.zeros(len(schema.layers), SOURCE)
        self._holds_ids = [layer.holds_ids for layer in schema.layers]
        self.record = self.array[0]
        self.record["row"], self.record["sources"] = -1, address_of(self.sources)
        self.record["context"] = self.scratch.address, registry.TABLE.address, 0
        decoding = self.sources["decoding"]
        decoding["scratch"], decoding["seek_store"] = self.scratch.address, seek_store
        decoding["decoder_table"] = registry.DECODERS.address
        self._value_layer = _value_layer(options, schema)
        images = [0] if self._value_layer else [0, schema.target_layer]
        for name in ("channels", "fast_idct", "draft", "as_pillow"):
            decoding[name][images] = getattr(options, name)
        if options.background:
            decoding["background"][images] = int.from_bytes([*options.background, 255], "little")
        if options.white:
            decoding["deep"][images], decoding["white"][images] = UNBOUNDED, options.white
        elif options.deep and not options.as_pillow:
            decoding["deep"][images] = BOUNDED
        if self._value_layer:  # With a white of 255, the decoder scales nothing.
            decoding["deep"][self._value_layer], decoding["white"][self._value_layer] = VALUES, 255
        self._options = options
        self._given: dict[int, np.ndarray] = {}  # This keeps alive what `sources` points to.
        self._own_memory = self.scratch.memory
        self._borrowed: dict[int | str, int] = {}  # shared bytes, by the layer or use they are for

    @property
    def row(self) -> int:
        return int(self.record["row"])

    @property
    def is_borrowing(self) -> bool:
        return bool(self._borrowed)

    def seconds_since_kernel(self) -> float:
        """Straight after a row kernel, this is the wait for the GIL. Needs `libc.AVAILABLE`."""
        return time.clock_gettime(time.CLOCK_MONOTONIC) - int(self.record["clock"]) / 1e9

    def take_counts(self) -> Counts:
        """Returns what has been counted since the last call."""
        counts, self.counts = self.counts, Counts()
        for stage, nanoseconds in zip(STAGES, self.record["nanoseconds"].tolist(), strict=True):
            counts.seconds[stage] += nanoseconds / 1e9
        self.record["nanoseconds"] = 0
        return counts

    def drop_row(self) -> None:
        """Must follow every row that was left in hand, since others may wait for its memory."""
        self.record["row"] = -1
        self._given.clear()
        if self._borrowed:
            self.scratch.adopt(self._own_memory)
            self._borrowed.clear()
            SHARED.release(self)

    def state(self, view: int) -> np.ndarray:
        """The `VIEW_STATE` of a view of the row in hand, in an array of one."""
        return self.records_at(self.record["states"] + view * VIEW_STATE.itemsize, 1, VIEW_STATE)

    def records_at(self, address: int, count: int, dtype: np.dtype) -> np.ndarray:
        """Records in scratch memory, which last until the next call of a kernel."""
        memory = self.scratch.memory
        return np.ndarray(count, dtype, memory, int(address) - address_of(memory))

    def array_of(self, pixels: np.void, layer: int) -> np.ndarray:
        """The [H, W, C] values that a `PIXELS` describes, where they lie in scratch memory."""
        address, width, height, channels, item, x_stride, y_stride, c_stride = pixels.item()
        dtype = np.uint8 if item == 1 else np.int32 if self._holds_ids[layer] else np.float32
        memory, strides = self.scratch.memory, (y_stride, x_stride, c_stride)
        offset = address - address_of(memory)
        return np.ndarray((height, width, channels), dtype, memory, offset, strides)

    def give(self, layer: int, pixels: np.ndarray, orientation: int = 1) -> None:
        """Has the row in hand start from these [H, W, C] pixels, in place of a layer's file."""
        item, (height, width, channels) = pixels.itemsize, pixels.shape
        is_repeated = item == 4 and channels == 3 and pixels.strides[2] == 0  # deep grey as colour
        if is_repeated:
            pixels = np.ascontiguousarray(pixels[..., :1])
        elif pixels.strides[2] != item or not 0 < pixels.strides[1] <= 4 * item:
            pixels = np.ascontiguousarray(pixels)
        # NumPy's stride along an axis of one is arbitrary.
        x_stride = pixels.strides[1] if width > 1 else pixels.shape[2] * item
        c_stride = 0 if is_repeated else item
        self._given[layer], source = pixels, self.sources[layer]
        strides = x_stride, pixels.strides[0], c_stride
        source["given"] = address_of(pixels), width, height, channels, item, *strides
        source["decoding"]["orientation"] = orientation

    def grow(self, job: np.ndarray) -> None:
        """Gives scratch memory twice what was wanted. Pages that are never touched cost nothing."""
        wanted = int(self.scratch.record["wanted"][0])
        size = 2 * max(wanted, self.scratch.memory.nbytes)
        if wanted <= _OWN_BYTES and not self._borrowed:
            self.scratch.adopt(np.empty(min(size, _OWN_BYTES), np.uint8))
            self._own_memory = self.scratch.memory
            return
        size = max(min(size, machine_bytes() // 2), wanted * 9 // 8)
        self.scratch.adopt(self._own_memory)  # This frees what was too small before any wait.
        self._borrow(job, "scratch", size)
        self.scratch.adopt(np.empty(size, np.uint8))

    def decode_with_pillow(self, job: np.ndarray, layer: int, span: np.void) -> None:
        """Gives the row in hand a layer that our decoders have declined."""
        started, options = time.perf_counter(), self._options

        def make_room(pixels: int) -> None:
            if pixels * _PILLOW_BYTES > _OWN_BYTES:
                self._borrow(job, layer, pixels * _PILLOW_BYTES)

        data, shape = ctypes.string_at(int(span["data"]), int(span["length"])), span["shape"]
        try:
            if self._holds_ids[layer]:
                in_colour = bool(self.sources[layer]["decoding"]["channels"])
                ids = _stored_mask(data, shape, in_colour, options.partial_tiffs, make_room)
                self.give(layer, ids)
            elif layer and layer == self._value_layer:
                self.give(layer, *_stored_values(data, shape, options.partial_tiffs, make_room))
            elif shape[2]:
                self.give(layer, _converted(data, shape, options.channels, options.background))
            else:
                asked = options.channels, options.draft, options.as_pillow, options.partial_tiffs
                tones = options.background, options.deep or bool(options.white), options.white
                self.give(layer, *pillow.decode_image(data, *asked, make_room, *tones))
                self.counts.decoded_by_pillow += 1
        finally:
            self.counts.seconds["decoding"] += time.perf_counter() - started

    def _borrow(self, job: np.ndarray, use: int | str, size: int) -> None:
        """Waits until the row in hand may have this much of the memory that threads share."""
        self._borrowed[use] = size
        if (total := sum(self._borrowed.values())) > machine_bytes():
            raise BadSample(
                f"it and its steps need {total / 1e9:,.1f} GB of memory, and this machine has "
                f"{machine_bytes() / 1e9:,.1f} (resize or crop it in an earlier step)"
            )
        SHARED.hold(self, total)
        if job["cancelled"][0]:  # Otherwise closing would wait for every large image in the queue.
            raise BadSample("the pass has ended")


class Runtime:
    """What any backend runs a pipeline with. The two stores are given by address, or as 0."""

    def __init__(
        self, pipeline: Pipeline, schema: Schema, seek_store: int = 0, pixel_cache: int = 0
    ) -> None:
        self.pipeline, self.schema = pipeline, schema
        self.seek_store, self.pixel_cache = seek_store, pixel_cache
        self.tracks_geometry = bool(pipeline.options.reports_geometry or schema.objects)
        self.value_layer = _value_layer(pipeline.options, schema)
        self._idle: list[Workspace] = []
        options = pipeline.options
        if pipeline.tiling and (options.padding or options.reports_geometry or options.whole_masks):
            raise ConfigError(
                f"{pipeline.tiling!r} makes one image of several, so it cannot be used with "
                "PadBatch, ListBatch, ReportGeometry or FullSizeMasks, which describe one."
            )
        if options.padding and options.padding.as_list and options.whole_masks:
            raise ConfigError("ListBatch cannot be used with FullSizeMasks. Use batch_size=1.")
        steps = (step.transform for view in pipeline.views for step in view.steps)
        if schema.objects and any(step.mirrors for step in steps):
            flip_order_of(schema.objects)  # This raises now if left and right are unknown.
        if (step := pipeline.first_python_step) is None:
            return
        if options.reports_geometry:
            raise ConfigError(
                f"{step!r} is a Python function, so how it moves the pixels is unknown, and "
                "ReportGeometry cannot say. Replace it with built-in steps or a Fused step."
            )
        if others := [name for name in schema.layer_names[1:] if name not in ("mask", "target")]:
            raise ConfigError(
                f"{step!r} takes an image, a mask and a target, so {others} cannot follow it."
            )

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Lends a workspace. After an error it may hold a row, so it is not used again."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.pipeline.options, self.schema, self.seek_store)
        yield workspace
        workspace.take_counts()
        self._idle.append(workspace)

    def free(self) -> None:
        self._idle.clear()


def _value_layer(options: Options, schema: Schema) -> int:
    """The number of the target's layer if it holds values, and otherwise 0."""
    return schema.target_layer if options.target_values else 0


def _stored_values(
    data: bytes, shape: np.ndarray, partial_tiff: bool, make_room: pillow.MakeRoom
) -> tuple[np.ndarray, int]:
    """float32 [H, W, C], and the EXIF orientation."""
    if shape[2]:
        return _converted(data, shape, 1 if shape[2] < 3 else 3).astype(np.float32), 1
    values, orientation = pillow.decode_values(data, partial_tiff, make_room)
    with np.errstate(over="ignore"):  # The largest float64 often marks missing data.
        return np.require(values, np.float32, ["C", "ALIGNED"]), orientation


def _converted(
    data: bytes, shape: np.ndarray, channels: int, background: Colour | None = None
) -> np.ndarray:
    """Plain pixels with another number of channels, as Pillow converts them."""
    height, width, stored = shape.tolist()
    if not (0 < height * width <= MAX_PIXELS and stored <= 4 and len(data) >= shape.prod()):
        raise BadSample(f"an array of shape {height}x{width}x{stored} is not an image")
    image = Image.frombytes(PILLOW_MODES.get(stored, "LA"), (width, height), data)
    image = pillow.on_background(image, background)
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
