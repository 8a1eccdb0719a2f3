"""The arguments of `open` that concern objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypedDict, get_args

from feedline.errors import ConfigError

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx"]

_FILE_SUFFIXES = (".json", ".yaml", ".yml", ".xml")


class ObjectOptions(TypedDict, total=False):
    """The less common of those arguments."""

    box_format: BoxFormat  # of a table's four numbers
    fractions: bool  # whether a table's coordinates are fractions of the image, and not pixels
    flip_order: Sequence[int]  # for each keypoint, the one that takes its place in a mirror
    upright: bool  # False if the objects were drawn on the stored pixels, ignoring EXIF


@dataclass(frozen=True)
class Wanted:
    """The checked arguments."""

    boxes: Any = None  # True, False, a column's name, four names, or a value for each image
    keypoints: bool = False
    instances: bool = False
    box_format: BoxFormat | None = None
    fractions: bool = False
    flip_order: Sequence[int] | None = None
    upright: bool = True

    def __post_init__(self) -> None:
        for name in ("keypoints", "instances", "fractions", "upright"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigError(f"{name}= is True or False, not {getattr(self, name)!r:.60}.")
        if self.box_format not in (None, *get_args(BoxFormat)):
            raise ConfigError(
                f"box_format= is one of {', '.join(get_args(BoxFormat))}, not {self.box_format!r}."
            )
        if self.boxes is False and (self.keypoints or self.instances):
            raise ConfigError("Keypoints and instance masks come with boxes. Omit boxes=False.")
        if self.flip_order is not None and not self.keypoints:
            raise ConfigError("flip_order= is about keypoints. Pass keypoints=True as well.")

    @property
    def column(self) -> str | None:
        """The one column or feature that `boxes=` names."""
        return self.boxes if isinstance(self.boxes, str) else None

    def applies_to(self, source: object) -> bool:
        """Whether objects were asked for, or the source is a file that can only hold those."""
        files = source[:1] if isinstance(source, list | tuple) else [source]
        if any(map(is_annotation_file, files)) or self.keypoints or self.instances:
            return True
        if self.boxes is not None and self.boxes is not False:
            return True
        if self.box_format or self.fractions:
            raise ConfigError(
                "box_format= and fractions= are about boxes. Pass boxes=True as well."
            )
        return False

    def refuse_table_options(self, layout: str) -> None:
        """For a layout that says itself where its boxes are and what their numbers mean."""
        if self.box_format or self.fractions or not isinstance(self.boxes, bool | None):
            raise ConfigError(
                f"{layout} defines its own boxes, so it takes only boxes=True, and neither "
                "box_format= nor fractions=."
            )


def is_annotation_file(source: object) -> bool:
    path = source.__fspath__() if hasattr(source, "__fspath__") else source
    return isinstance(path, str) and path.partition("?")[0].lower().endswith(_FILE_SUFFIXES)


def checked_flip_order(order: object, count: int, name: str) -> tuple[int, ...]:
    """Raises unless `order`, which errors call `name`, pairs up `count` keypoints."""
    items = list(order) if hasattr(order, "__iter__") else []
    if not all(isinstance(k, Integral) for k in items) or sorted(items) != list(range(count)):
        raise ConfigError(
            f"{name} must hold each keypoint's number from 0 to {count - 1} once, "
            f"not {order!r:.80}."
        )
    return tuple(map(int, items))
