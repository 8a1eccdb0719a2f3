"""What a sample has that geometric steps must move: layers of pixels, and objects."""

from dataclasses import dataclass

from feedline.errors import ConfigError

MOST_LAYERS = 4


@dataclass(frozen=True)
class Layer:
    """A grid of values, which a batch holds under `name`."""

    name: str
    # Ids are resized by their nearest value, are never blended, and are delivered as int64.
    holds_ids: bool = False


@dataclass(frozen=True)
class ObjectSchema:
    """What each object has besides its box and its label."""

    keypoint_count: int = 0
    # After a mirror, keypoint `k` is the one that was `flip_order[k]`. None if it is not known.
    flip_order: tuple[int, ...] | None = None
    instances: bool = False  # whether objects have masks, as polygons or run lengths
    # Whether coordinates are those of the upright image, after its EXIF turn, or of the stored one.
    # A stated size that fits only one of the two decides instead.
    upright: bool = True


IMAGE, MASK = Layer("image"), Layer("mask", holds_ids=True)
# A second image, whose sides are the same as the first's or a whole multiple of them.
TARGET = Layer("target")


@dataclass(frozen=True)
class Schema:
    """The first layer is the image that steps plan for. The others follow its geometry.

    Layers of ids come next, and any target is the last.
    """

    layers: tuple[Layer, ...] = (IMAGE,)
    objects: ObjectSchema | None = None

    def __post_init__(self) -> None:
        between = self.layers[1 : self.target_layer or None]
        if self.layers[:1] != (IMAGE,) or not all(layer.holds_ids for layer in between):
            raise ConfigError(
                "A sample's first layer is its image, and any others must hold ids, "
                "but for a target at the end."
            )
        if len(self.layers) > MOST_LAYERS:
            raise ConfigError(f"A sample can have {MOST_LAYERS} layers, not {len(self.layers)}.")

    @property
    def layer_names(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self.layers)

    @property
    def target_layer(self) -> int:
        """The number of the target's layer, or 0 if there is none."""
        return len(self.layers) - 1 if self.layers[-1:] == (TARGET,) else 0


IMAGES, IMAGES_WITH_MASKS = Schema(), Schema((IMAGE, MASK))
