"""A list of steps, flattened into one program for each view of a sample."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from feedline.codecs.pixels import MAX_PIXELS, Colour
from feedline.errors import ConfigError
from feedline.jit.kernel import EntryPoint, address_of
from feedline.plan.geometry import change_geometry
from feedline.plan.operations import MASK_FILL, OPERATION
from feedline.plan.plan import NEVER, PLAN, shape_of
from feedline.plan.program import AS_BYTES, AS_FLOATS, PROGRAM, STEP, TRIAL, draw_plan

ObjectArrays = dict[str, np.ndarray]  # one image's "boxes", "labels" and so on

LayerArrays = dict[str, np.ndarray]  # by name: images as [H, W, C], and ids as [H, W]

# Takes a sample's layers, a way to get its objects or None, and a generator. Returns the new layers
# and objects. The objects are None if it has left them as they were.
PixelFunction = Callable[
    [LayerArrays, Callable[[], ObjectArrays] | None, np.random.Generator],
    tuple[LayerArrays, ObjectArrays | None],
]

DTYPES = "uint8", "float32", "float16", "bfloat16"  # of a batch's images
UNFIT = -1  # the group of an image that belongs in none
_TRIAL_SIZES = (3001, 4003), (5009, 3511)


class Buildable(Protocol):
    def build(self, builder: "Builder") -> None: ...


class Tiling(Protocol):
    """A step that makes one image of several sources, as `Mosaic` does."""

    def partners(self, keys: np.ndarray, epochs: np.ndarray, count: int) -> np.ndarray | None:
        """Each row's further sources among `count` samples, or -1s. None if no row has any."""

    def boundary(self) -> Buildable:
        """A step that ends the tiles' pipeline, so that later steps see the whole image."""


class Grouping(Protocol):
    """A step that wants each batch filled from one group of images, as buckets are."""

    def groups(self, sizes: np.ndarray) -> np.ndarray:
        """A number for the group of each (height, width), or `UNFIT`."""

    def size_of(self, group: int) -> tuple[int, int] | None:
        """The (height, width) of a group's batches, if the step fixes it."""


@dataclass(frozen=True)
class ObjectForm:
    """How a batch holds its objects."""

    box_format: str = "XYXY"
    normalized: bool = False
    arrangement: Literal["lists", "flat", "padded"] = "lists"
    count: int = 0  # for each image, if they are padded
    truncates: bool = False  # whether objects past that count are left out, and not refused


@dataclass(frozen=True)
class Padding:
    """How images of different sizes are padded into one batch."""

    multiple: int  # of the batch's sides
    fill: float
    id_fill: int
    has_mask: bool = False  # whether the batch says where the padding is
    # Whether each image fills only the start of its row of the batch, to be delivered in a list.
    as_list: bool = False


@dataclass(frozen=True)
class Patching:
    """How a batch holds its images as patches."""

    step: str  # the one that asks for them, as messages name it
    steps_before: tuple[int, ...]  # in each view
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    most: int = 0  # the patches to which each image is padded; with 0, all images' lie end to end
    merge: int = 1  # the side of a block of patches
    frames: int = 1

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the arrays that describe the patches."""
        return ("pixel_attention_mask", "spatial_shapes") if self.most else ("image_grid_thw",)


@dataclass
class Options:
    """What the steps ask of decoding, of the draws and of the batch."""

    upright: bool = True
    channels: int = 3
    fast_idct: bool = False
    draft: tuple[int, int] = (0, 0)  # width, height
    as_pillow: bool = False  # exactly `convert`: deep grey is clipped, and a TIFF comes turned
    partial_tiffs: bool = False  # a TIFF's further pages and bands are dropped, and not refused
    background: Colour | None = None  # on which transparent images are laid
    deep: bool = True  # whether deep files keep their precision; a `Pipeline` clears it for uint8
    white: float | None = None  # the stored value that is white in a deep file
    target_values: bool | None = (
        None  # whether targets are measurements; None leaves it to the data
    )
    target_fill: float | None = None  # what pads such a target, if not NaN
    turn_masks: bool = False  # with their images, also where the sizes would fit either way
    check_masks: bool = True
    whole_masks: bool = False  # delivered as stored, whatever is done to the image
    target_scale: int = 0  # how many times larger each target must be; 0 takes any whole number
    cached_bytes: int = 0  # of decoded pixels
    cached_on_disk: bool = False
    same_draws: bool = False  # on every pass
    dtype: str | None = None  # None is uint8 or float32, as the steps leave the image
    layout: str = "CHW"
    padding: Padding | None = None
    patching: Patching | None = None
    grouping: Grouping | None = None
    reports_geometry: bool = False
    reports_crop: bool = False
    reports_keys: bool = False
    drops_crowds: bool = False
    object_form: ObjectForm = ObjectForm()


@dataclass(eq=False)
class Step:
    """One line of a program. The views of a sample share the steps that come before they part."""

    transform: Any
    planner: EntryPoint | None
    settings: np.ndarray
    most_operations: int
    salt: int
    function: PixelFunction | None = None
    by_source: bool = False  # as in `STEP`


@dataclass
class View:
    steps: list[Step] = field(default_factory=list)
    output: int = 0  # views with the same output take adjacent rows of it


class Builder:
    """What a transform's `build` adds itself to."""

    MOST_VIEWS = 1024

    def __init__(self) -> None:
        self.options = Options()
        self.chosen_decoding: set[str] = set()  # the options that the user's own `Decode` has set
        self.views = [View()]
        self.tiling: Tiling | None = None
        self.batch_steps: list[Any] = []
        self.later: Builder | None = None  # for the steps that are written after those
        self.dataset_views: list[Callable[[Any], Any]] = []  # each keeps every sample in place
        self._salts = itertools.count()

    def add(
        self,
        transform: Any,
        planner: EntryPoint | None,
        settings: np.ndarray | None = None,
        most_operations: int = 1,
        function: PixelFunction | None = None,
    ) -> None:
        """Adds a step to every view: a planner with its settings, or a function of pixels.

        The settings are not copied, so a step may complete them later.
        """
        values = np.empty(0) if settings is None else settings
        for view in self.views:
            salt = next(self._salts)
            view.steps.append(Step(transform, planner, values, most_operations, salt, function))

    @property
    def length(self) -> int:
        """The steps so far in the first view. Within one branch, all views grow alike."""
        return len(self.views[0].steps)

    def extend(self, steps: Iterable[Buildable]) -> None:
        for step in steps:
            if self.tiling and not self.batch_steps and not _works_on_tiles(step):
                self.tiling.boundary().build(self)
            if not self.batch_steps:
                step.build(self)
                continue
            later = self.later or self._continuation()
            later.extend([step])
            if later.length or len(later.views) > 1:
                self.later = later
            else:  # only options, or more mixing, which need no second pass over the pixels
                self.batch_steps += later.batch_steps
                self.later = later.later

    def _continuation(self) -> "Builder":
        later = Builder()
        later.options, later.dataset_views = self.options, self.dataset_views
        later._salts, later.chosen_decoding = self._salts, self.chosen_decoding
        return later

    def extend_optional(self, owner: Any, steps: Iterable[Buildable]) -> None:
        """Adds steps that only some samples take, which cannot change the form of the batch."""
        before = self._form()
        self.extend(steps)
        if before != self._form():
            raise ConfigError(
                f"{owner!r} chooses for each sample, so it cannot hold a step that adds views, "
                "sets the decoding or the batch's form, or mixes beside other steps. Move it out."
            )

    def _form(self) -> tuple[Any, ...]:
        counts = map(len, (self.views, self.batch_steps, self.dataset_views))
        return *counts, self.tiling, replace(self.options)

    def part(self, branches: Sequence[Sequence[Buildable]], own_outputs: bool) -> None:
        """Parts each view into one for each branch: as outputs of their own, or as more rows."""
        if len(self.views) * len(branches) > self.MOST_VIEWS:
            raise ConfigError(f"The steps make more than {self.MOST_VIEWS} views of each sample.")
        parted, outputs = [], dict[tuple[int, ...], int]()
        for view in self.views:
            for number, branch in enumerate(branches):
                self.views = [View(list(view.steps))]
                self.extend(branch)
                if self.tiling:
                    raise ConfigError(f"{self.tiling!r} must come before the views, or after them.")
                if self.batch_steps:
                    raise ConfigError(
                        f"{self.batch_steps[0]!r} mixes the labels that all views share. "
                        "Put it after the step that makes the views."
                    )
                for inner in self.views:
                    name = view.output, number if own_outputs else 0, inner.output
                    parted.append(replace(inner, output=outputs.setdefault(name, len(outputs))))
        self.views = parted


class Pipeline:
    """Steps in the form that kernels read. Making one compiles or loads their planners."""

    def __init__(self, builder: Builder) -> None:
        self.options, self.views = builder.options, builder.views
        self.tiling, self.batch_steps = builder.tiling, builder.batch_steps
        if builder.later:  # which reads this one's batches, and gives them their final form
            self.options = replace(self.options, dtype=None, layout="HWC")
        if self.options.patching:  # The values get their type as they are cut into patches.
            self.options = replace(self.options, dtype=None)
        if not keeps_depth(self.options, self.views):
            self.options = replace(self.options, deep=False)
        fill = self.options.target_fill
        self.target_fill = np.full(MASK_FILL + 1, np.nan if fill is None else fill, np.float64)
        self.target_fill[MASK_FILL] = (
            0  # Kernels read this place as an integer, though no mask uses it.
        )
        outputs = [view.output for view in self.views]
        self.rows_per_sample = [outputs.count(output) for output in range(max(outputs) + 1)]
        self.row_in_sample = [outputs[:i].count(output) for i, output in enumerate(outputs)]
        self._steps = [np.array([_line(s) for s in view.steps], STEP) for view in self.views]
        self.most_operations = 1 + max(
            sum(step.most_operations for step in view.steps) for view in self.views
        )
        ending = AS_BYTES if self.options.dtype in (None, "uint8") else AS_FLOATS
        shared = self.most_operations, change_geometry.address, self.options.whole_masks, ending
        self.programs = np.array([(address_of(s), len(s), *shared) for s in self._steps], PROGRAM)
        self.later: Pipeline | None = None
        if builder.later:
            channels = int(self.draw(0, *_TRIAL_SIZES[0])[0]["channels"])
            builder.later.options = replace(builder.options, channels=channels)
            self.later = Pipeline(builder.later)

    def draw(
        self,
        view: int,
        height: int,
        width: int,
        key: int = 0,
        boxes: ArrayLike = (),
        requested: tuple[int, int] | None = None,
    ) -> tuple[np.void, np.ndarray]:
        """The `PLAN` and the operations for an image of this size, leaving out Python steps."""
        plan, operations = np.zeros(1, PLAN), np.zeros(self.most_operations, OPERATION)
        sides = np.array(boxes, np.float32, order="C").reshape(-1, 4)
        image = height, width, self.options.channels
        trial = np.array([(*image, address_of(sides), len(sides), *(requested or (0, 0)))], TRIAL)
        count = draw_plan(plan, self.programs[view:], key, operations, trial)
        return plan[0], operations[:count]

    def views_of(self, output: int) -> list[int]:
        return [number for number, view in enumerate(self.views) if view.output == output]

    @property
    def first_python_step(self) -> object | None:
        """The first transform that is a Python function, if any is."""
        steps = (step for view in self.views for step in view.steps if step.function)
        return next((step.transform for step in steps), None)

    def fixed_shape(
        self, output: int, requested: tuple[int, int] | None = None
    ) -> tuple[int, int, int, int] | None:
        """An output's height, width, channels and item size, if two unlike sources agree on them.

        A step that treats small images otherwise can still give another shape.
        """
        view = [view.output for view in self.views].index(output)
        plans = [
            self.draw(view, *size, key, requested=requested)[0]
            for key, size in enumerate(_TRIAL_SIZES)
        ]
        shapes = {shape_of(plan) for plan in plans}
        whatever_the_source = len(shapes) == 1 and all(plan["refused"] for plan in plans)
        for plan in () if any(step.function for step in self.views[view].steps) else plans:
            if plan["refused"] == NEVER or whatever_the_source:
                raise ConfigError(self.refusal(view, int(plan["step"]) - 1, plan))
        if len(shapes) > 1:
            return None
        height, width, *_ = shape = shapes.pop()
        if height * width <= MAX_PIXELS:
            return shape
        if any(step.function for step in self.views[view].steps):
            return None  # a function may yet make it smaller
        raise ConfigError(
            f"The steps {[step.transform for step in self.views[view].steps]} give images of "
            f"{width}x{height}, over the limit of {MAX_PIXELS:,} pixels. Ask for a smaller size."
        )

    def refusal(self, view: int, step: int, plan: np.void) -> str:
        """Why a step refused the image that `plan` describes."""
        transform = self.views[view].steps[step].transform
        return f"{transform!r} {transform.explain(plan)}"


def keeps_depth(options: Options, views: Sequence[View]) -> bool:
    """Whether deep files are decoded to floats for these views, and not cut to 8 bits."""
    gives_floats = options.dtype not in (None, "uint8") or any(map(_gives_floats, views))
    return bool(options.white) or (options.deep and gives_floats)


def _gives_floats(view: View) -> bool:
    """Whether a step makes floats before any Python function, which would be given uint8."""
    built_in = itertools.takewhile(lambda step: step.function is None, view.steps)
    return any(step.transform.gives_floats for step in built_in)


def _works_on_tiles(step: Buildable) -> bool:
    """Whether a step gives the same result on each tile of a mosaic as on the whole of it."""
    trial = Builder()
    trial.extend([step])
    return len(trial.views) == 1 and all(line.transform.per_pixel for line in trial.views[0].steps)


def _line(step: Step) -> tuple[int, int, int, int, int]:
    planner = step.planner.address if step.planner else 0
    return planner, address_of(step.settings), step.salt, step.by_source, step.transform.converts
