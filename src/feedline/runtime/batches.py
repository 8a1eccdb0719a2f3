"""The arrays that a job fills: their shapes, their types and their memory.

A batch gets the shapes that its rows are planned to. Writing is quicker if it is allocated before
that, so the CPU allocates the shapes that it expects. A row that does not fit them waits.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
from numba import int64, uint8

from feedline.codecs.pixels import MAX_PIXELS
from feedline.datasets.schema import Schema
from feedline.errors import ConfigError, MixedSizes
from feedline.jit.kernel import address_of, brief_entry
from feedline.jit.memory import load, pointer, record
from feedline.ops.write import ITEM_BYTES, stored_value
from feedline.plan.pipeline import DTYPES, Options
from feedline.plan.placement import PLACEMENT
from feedline.runtime.memory_bounds import machine_bytes
from feedline.runtime.objects.moved import MovedObjects
from feedline.runtime.records import DESTINATION, ID_BYTES, JOB, SLOT, holds_ids, slot_number
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = "np.ndarray | Tensor"
# The arrays of one output of a batch, by name. Images are as they lie in memory, whatever layout
# is shown later, and bfloat16 is held as int16.
Output: TypeAlias = dict[str, Array]

# Each image of a list has room for the largest, and pages that it never touches cost nothing. Using
# such memory again would touch all of it in time, so batches past this many bytes get their own.
_MOST_POOLED_LIST = 512 << 20


class Pool(Protocol):
    """Where the memory of one array of each batch comes from."""

    def take(self, shape: tuple[int, ...], dtype: np.dtype, keep: int) -> Array:
        """An uninitialised array. About `keep` of them are needed at once."""

    def clear(self) -> None: ...


class Shape(NamedTuple):
    """The shape of one layer of one view, as its plan leaves it."""

    height: int = 0
    width: int = 0
    channels: int = 0
    item: int = 0


Shapes = tuple[Shape, ...]  # one for each layer


class Allocator:
    """Gives out the arrays of a pipeline's batches. It lasts from job to job."""

    def __init__(self, runtime: Runtime, new_pool: Callable[[], Pool]) -> None:
        self._pipeline, self._layers = runtime.pipeline, runtime.schema.layers
        self._target_layer, self._value_layer = runtime.schema.target_layer, runtime.value_layer
        self._options, self._new_pool = runtime.pipeline.options, new_pool
        self._outputs = range(len(self._pipeline.rows_per_sample))
        self._pools = [[new_pool() for _ in self._layers] for _ in self._outputs]
        self._by_size: dict[tuple[int, int], list[Shapes | None]] = {}
        self._expected = [self._trial_shapes(output, None) for output in self._outputs]
        self._latest = self._expected.copy()
        # This only sizes later jobs. It is what a row took in the latest batch of each output.
        self._row_bytes = [self._bytes_of(i, shapes or ()) for i, shapes in enumerate(self._latest)]

    @property
    def row_bytes(self) -> int:
        """The memory that a row takes in a batch, or 0 while that is unknown."""
        return sum(self._row_bytes)

    def expected(self, size: tuple[int, int] | None) -> list[Shapes | None]:
        """For each output, the shapes that a request of this size is likely to get, if any are."""
        if size is None:
            return self._expected
        if size not in self._by_size:
            self._by_size[size] = [self._trial_shapes(output, size) for output in self._outputs]
        return self._by_size[size]

    def note_planned(self, output: int, shapes: Shapes) -> None:
        """Expects the shapes that the latest two batches agree on, as in a set of one size."""
        is_steady = self._latest[output] in (shapes, None) and not self._options.padding
        self._expected[output], self._latest[output] = shapes if is_steady else None, shapes

    def padded(self, shapes: Shapes, size: tuple[int, int] | None) -> Shapes:
        """The shapes of a batch whose largest row has these, and whose request has this size."""
        padded = [self._padded(shape, size) for shape in shapes]
        if target := self._target_layer:
            scale, image = shapes[target].height // shapes[0].height, padded[0]
            padded[target] = Shape(scale * image.height, scale * image.width, *shapes[target][2:])
        return tuple(padded)

    def _padded(self, shape: Shape, size: tuple[int, int] | None) -> Shape:
        if size is not None:
            return Shape(*size, shape.channels, shape.item)
        multiple = self._options.padding.multiple if self._options.padding else 1
        height, width = (side + -side % multiple for side in shape[:2])
        return Shape(height, width, shape.channels, shape.item)

    def allocate(self, output: int, shapes: Shapes, rows: int, keep: int) -> Output:
        self._check_size(output, shapes, rows)
        self._row_bytes[output] = self._bytes_of(output, shapes) or self._row_bytes[output]
        count, arrays = rows * self._pipeline.rows_per_sample[output], {}
        pools, padding = self._pools[output], self._options.padding
        if padding and padding.as_list and rows * self._row_bytes[output] > _MOST_POOLED_LIST:
            pools = [self._new_pool() for _ in pools]
        for number, (layer, shape) in enumerate(zip(self._layers, shapes, strict=True)):
            plane, dtype, pool = shape[:2], self.dtype(shape.item, number), pools[number]
            if layer.holds_ids:
                each: tuple[int, ...] = plane
            elif self._options.layout == "CHW":
                each = shape.channels, *plane
            else:
                each = *plane, shape.channels
            stored = "int64" if layer.holds_ids else "int16" if dtype == "bfloat16" else dtype
            arrays[layer.name] = pool.take((count, *each), np.dtype(stored), keep)
        return arrays

    def dtype(self, item: int, layer: int) -> str:
        """The type of a batch's images or targets, if their plans leave values of this size."""
        if layer and layer == self._value_layer:
            return "float32"
        return self._options.dtype or ("float32" if item == 4 else "uint8")

    def fill(self, item: int, layer: int) -> np.generic:
        """What pads such a batch, as it is stored. Needs the steps to pad their batches."""
        assert self._options.padding
        is_values = layer and layer == self._value_layer
        value = self._pipeline.target_fill[0] if is_values else self._options.padding.fill
        return stored_value(value, self.dtype(item, layer))

    def describe(self, shapes: Shapes) -> str:
        image, *others = shapes
        parts = [f"{image.channels} channels of {'uint8' if image.item == 1 else 'float32'}"]
        for layer, shape in zip(self._layers[1:], others, strict=True):
            parts.append(f"its {layer.name} {shape.width}x{shape.height}")
        return f"{image.width}x{image.height} ({', '.join(parts)})"

    def clear(self) -> None:
        for pools in self._pools:
            for pool in pools:
                pool.clear()

    def _check_size(self, output: int, shapes: Shapes, rows: int) -> None:
        row_bytes = self._bytes_of(output, shapes)
        if max(shape.height * shape.width for shape in shapes) > MAX_PIXELS:
            raise ConfigError(
                f"A batch of {self.describe(shapes)} is over the limit of {MAX_PIXELS:,} pixels "
                "for an image. Resize the images in a step."
            )
        if rows * row_bytes > machine_bytes():
            raise ConfigError(
                f"A batch of {rows} samples of {self.describe(shapes)} takes "
                f"{rows * row_bytes / 1e9:,.1f} GB, and this machine has "
                f"{machine_bytes() / 1e9:,.1f}. Lower batch_size or the steps' size."
            )

    def _trial_shapes(self, output: int, size: tuple[int, int] | None) -> Shapes | None:
        """The shapes that the steps give to sources of any size, leaving out Python steps."""
        found = self._pipeline.fixed_shape(output, size)
        has_whole_masks = len(self._layers) > 1 and self._options.whole_masks
        if found is None or has_whole_masks:
            return None
        # Any row may turn out to be the largest, and the rows already written would be lost.
        if self._options.padding and size is None:
            return None
        image = Shape(*found)
        shapes = [image, *(Shape(*image[:2], 1, ID_BYTES) for _ in self._layers[1:])]
        if self._target_layer:  # A wrong guess only makes the first targets wait.
            scale = self._options.target_scale or 1
            shapes[-1] = image._replace(height=scale * image.height, width=scale * image.width)
        if self._value_layer:
            shapes[-1] = shapes[-1]._replace(channels=1, item=4)
        return self.padded(tuple(shapes), size)

    def _bytes_of(self, output: int, shapes: Shapes) -> int:
        total = 0
        for number, (layer, shape) in enumerate(zip(self._layers, shapes, strict=False)):
            item = ID_BYTES if layer.holds_ids else ITEM_BYTES[self.dtype(shape.item, number)]
            total += math.prod(shape[:3]) * item
        return total * self._pipeline.rows_per_sample[output]


class Batches:
    """The batches of one job. Kernels note each slot's shape here, and look up its destination."""

    def __init__(self, rows: Rows, allocator: Allocator, keep: int) -> None:
        self._rows, self._allocator, self._keep = rows, allocator, keep
        pipeline, self._layers = rows.runtime.pipeline, rows.runtime.schema.layers
        self._pipeline, options = pipeline, pipeline.options
        views, layers = len(pipeline.views), len(self._layers)
        self._slots = np.empty((len(rows), views, layers), SLOT)
        self._destinations = _zeros((len(rows.requests), views, layers), DESTINATION)
        self.placements = _zeros((len(rows) * rows.runtime.tracks_geometry, views), PLACEMENT)
        # These three are by the numbers of the request and of the output.
        self._arrays: dict[tuple[int, int], Output] = {}
        self._array_shapes: dict[tuple[int, int], Shapes] = {}
        self._errors: dict[tuple[int, int], MixedSizes] = {}
        job = rows.record[0]
        job["slots"], job["destinations"] = address_of(self._slots), address_of(self._destinations)
        job["placements"] = address_of(self.placements) if self.placements.size else 0
        job["dtype"] = DTYPES.index(options.dtype) if options.dtype else -1
        job["interleaved"] = options.layout != "CHW"
        if padding := options.padding:
            job["pads"], job["id_fill"], job["as_list"] = 1, padding.id_fill, padding.as_list
            fills = allocator.fill(1, 0), allocator.fill(4, 0), allocator.fill(4, layers - 1)
            bits = [int(fill.view(f"u{fill.itemsize}")) for fill in fills]
            job["image_fills"], job["value_fill"] = bits[:2], bits[2]

    def are_expected(self) -> bool:
        """Whether `allocate_expected` would allocate every output now."""
        sizes = {request.size for request in self._rows.requests}
        return all(None not in self._allocator.expected(size) for size in sizes)

    def allocate_expected(self) -> bool:
        """Is called before any row is planned. Returns whether every output was allocated."""
        for number, request in enumerate(self._rows.requests):
            for output, shapes in enumerate(self._allocator.expected(request.size)):
                if shapes is not None:
                    self._allocate(number, output, shapes)
        return len(self._arrays) == len(self._rows.requests) * len(self._pipeline.rows_per_sample)

    def allocate_planned(self) -> list[tuple[slice, Output]]:
        """Allocates whatever does not yet have the shapes that its rows were planned to.

        Returns those outputs, each with the job's rows that go in it.
        """
        allocated = []
        for output in range(len(self._pipeline.rows_per_sample)):
            views = np.array([view.output == output for view in self._pipeline.views])
            for number in range(len(self._rows.requests)):
                shapes = self._planned_shapes(number, output, views)
                if isinstance(shapes, MixedSizes):
                    self._errors[number, output] = shapes
                    continue
                self._errors.pop((number, output), None)  # The odd row may have failed since.
                if shapes != self._array_shapes.get((number, output)):
                    rows = slice(*self._rows.bounds[number : number + 2])
                    allocated.append((rows, self._allocate(number, output, shapes)))
        return allocated

    def take(self, number: int) -> list[Output]:
        """The outputs of a finished request, which the job then holds no longer."""
        outputs = []
        for output in range(len(self._pipeline.rows_per_sample)):
            if error := self._errors.pop((number, output), None):
                raise error
            outputs.append(self._arrays.pop((number, output)) | self._geometry(number, output))
        return outputs

    def objects(self, rows: np.ndarray) -> list[MovedObjects]:
        """The objects of each output, if the schema has any. `rows` is [samples, sources].

        A row of -1 gives an image without objects.
        """
        if (tracker := self._rows.tracker) is None:
            return []
        rows = rows if self._pipeline.tiling else rows.reshape(-1, 1)
        present = np.where(self._rows.loaded[rows], rows, -1)
        found = []
        for output in range(len(self._pipeline.rows_per_sample)):
            views = self._pipeline.views_of(output)
            sizes = self._sizes(rows[:, 0], views) * np.repeat(
                present[:, :1] >= 0, len(views), axis=0
            )
            found.append(tracker.collect(present, views, self.placements, sizes))
        return found

    def _sizes(self, rows: np.ndarray, views: list[int]) -> np.ndarray:
        """The (height, width) of each view of each row, without any padding of the batch."""
        slots = self._slots[rows[:, None], views, 0].ravel()
        return np.stack([slots["height"], slots["width"]], axis=1)

    def _allocate(self, number: int, output: int, shapes: Shapes) -> Output:
        request = self._rows.requests[number]
        images = len(request.keys) if self._pipeline.tiling else request.source_count
        arrays = self._allocator.allocate(output, shapes, images, self._keep)
        if earlier := self._arrays.get((number, output)):
            # A layer that keeps its shape may have been written already.
            for name, old, new in zip(
                earlier, self._array_shapes[number, output], shapes, strict=True
            ):
                if old == new:
                    arrays[name] = earlier[name]
        self._array_shapes[number, output], self._arrays[number, output] = shapes, arrays
        per_row = self._pipeline.rows_per_sample[output]
        for layer, (array, shape) in enumerate(zip(arrays.values(), shapes, strict=True)):
            first = address_of(array) if isinstance(array, np.ndarray) else array.data_ptr()
            size = array.nbytes // len(array)
            together = 1 if self._pipeline.options.layout == "CHW" else shape.channels
            for view, place in enumerate(self._pipeline.row_in_sample):
                if self._pipeline.views[view].output == output:
                    destination = (
                        *shape,
                        first + place * size,
                        per_row * size,
                        together * array.itemsize,
                    )
                    self._destinations[number, view, layer] = destination
        return arrays

    def _planned_shapes(self, number: int, output: int, views: np.ndarray) -> Shapes | MixedSizes:
        rows, size = self._rows, self._rows.requests[number].size
        found = np.empty(2 + 2 * len(self._layers), np.int64)
        count = _compare_slots(rows.record, *rows.bounds[number : number + 2], views, found)
        first, odd, *largest = found.tolist()
        if count == 0:  # No row has loaded.
            shapes_so_far = self._array_shapes.get((number, output))
            unknown = tuple(Shape() for _ in self._layers)
            return shapes_so_far or self._allocator.expected(size)[output] or unknown
        if count == 2:
            return MixedSizes(
                f"The images of a batch differ after the steps: {self._describe(first)}, but "
                f"{self._describe(odd)}. Add a step that gives one size, such as "
                "Resize((height, width)), CenterCrop or PadBatch, or use batch_size=1."
            )
        shapes = [
            shape._replace(height=height, width=width)
            for shape, height, width in zip(
                self._shapes_of(first), largest[::2], largest[1::2], strict=True
            )
        ]
        padded = self._allocator.padded(tuple(shapes), size)
        for shape, whole in zip(shapes, padded, strict=True):
            is_larger = shape.height > whole.height or shape.width > whole.width
            if is_larger or (shape != whole and not self._pipeline.options.padding):
                return MixedSizes(
                    f"The batch with {rows.key(first // len(views))} was to be "
                    f"{whole.width}x{whole.height}, but the steps give "
                    f"{shape.width}x{shape.height}."
                )
        self._allocator.note_planned(output, padded)
        return padded

    def _shapes_of(self, view_of_row: int) -> Shapes:
        slots = self._slots.reshape(-1, len(self._layers))[view_of_row]
        return tuple(Shape(*slot[:4]) for slot in slots.tolist())

    def _describe(self, view_of_row: int) -> str:
        key = self._rows.key(view_of_row // len(self._pipeline.views))
        return f"{key} is {self._allocator.describe(self._shapes_of(view_of_row))}"

    def _geometry(self, number: int, output: int) -> Output:
        """The arrays that follow the layers in `output_names`. Failed rows hold anything."""
        options = self._pipeline.options
        if not (options.padding or options.reports_geometry):
            return {}
        rows = np.arange(*self._rows.bounds[number : number + 2])
        views = self._pipeline.views_of(output)
        arrays: Output = {"size": self._sizes(rows, views)}
        if options.reports_geometry:
            placed = self.placements[rows[:, None], views].ravel()
            arrays["original_size"] = np.stack([placed["source_height"], placed["source_width"]], 1)
            arrays["matrix"] = placed["matrix"].astype(np.float32).reshape(-1, 2, 3)
            if options.reports_crop:
                arrays["crop_top_left"] = _crop_corners(placed)
        return arrays


def _crop_corners(placements: np.ndarray) -> np.ndarray:
    """Each view's (top, left) in its whole source, as that would lie after the same steps."""
    matrices = placements["matrix"].reshape(-1, 2, 3)
    sides = np.stack([placements["source_width"], placements["source_height"]], axis=1)
    nearest = np.minimum(matrices[..., :2] * sides[:, None], 0).sum(axis=2) + matrices[..., 2]
    return np.rint(-nearest[:, ::-1]).astype(np.int64, order="C")


def output_names(schema: Schema, options: Options) -> tuple[str, ...]:
    """The names in each finished `Output`. With several outputs, a batch has lists under them."""
    names = [*schema.layer_names]
    if options.reports_geometry or options.padding:
        names += ["size", "original_size", "matrix"] if options.reports_geometry else ["size"]
    if options.reports_crop:
        names.append("crop_top_left")
    if options.patching:
        names += options.patching.names
    if options.padding and options.padding.has_mask:
        names.append("padding_mask")
    return (*names, "objects") if schema.objects else tuple(names)


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.zeros` would give up the GIL."""
    return np.ndarray(shape, dtype, bytearray(dtype.itemsize * math.prod(shape)))


@brief_entry
def _compare_slots(job_at: int, start: int, stop: int, views: int, found_at: int) -> int:
    """Looks at the views whose byte in `views` is set, in the rows that loaded.

    `found` gets the first of them, then one that cannot share a batch with it, each as
    `row * job.views + view`; the result is how many of those two exist. After them it gets each
    layer's largest height and width. This is a kernel because NumPy would give up the GIL.
    """
    job, found, count = record(job_at, JOB, 0), pointer(found_at, int64), 0
    for i in range(2 * job.layers):
        found[2 + i] = 0
    for row in range(start, stop):
        for view in range(0 if load(job.failed + row, uint8) else job.views):
            if not load(views + view, uint8):
                continue
            found[count], count = row * job.views + view, 1
            for layer in range(job.layers):
                slot = record(job.slots, SLOT, slot_number(job, row, view, layer))
                first = record(job.slots, SLOT, found[0] * job.layers + layer)
                same_size = slot.height == first.height and slot.width == first.width
                same_type = slot.channels == first.channels and slot.item == first.item
                if job.pads and not holds_ids(job, layer):  # Targets must still have one scale.
                    image = record(job.slots, SLOT, slot_number(job, row, view, 0))
                    first_image = record(job.slots, SLOT, found[0] * job.layers)
                    same_type &= slot.height * first_image.height == first.height * image.height
                if not (same_type and (same_size or job.pads)):
                    return 2
                found[2 + 2 * layer] = max(found[2 + 2 * layer], slot.height)
                found[3 + 2 * layer] = max(found[3 + 2 * layer], slot.width)
    return count
