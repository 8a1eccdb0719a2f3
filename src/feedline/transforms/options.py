"""Steps that change no pixel: how the draws are keyed, and the form of the labels."""

from dataclasses import dataclass

from feedline.datasets.dataset import Dataset
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class SameDraws(Transform):
    """Every step, wherever this stands, draws the same on every pass, as an evaluation should."""

    def build(self, builder: Builder) -> None:
        builder.options.same_draws = True


@dataclass(frozen=True, repr=False)
class OneHot(Transform):
    """Labels as float32 rows, as `Dataset.one_hot` gives them; one that has none is an error.

    They are `num_classes` wide; or else as wide as the dataset has names for classes; or else
    `default` wide; or else as wide as the largest label needs.
    """

    num_classes: int | None = None
    default: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_classes", "default"):
            if getattr(self, name) is not None:
                self._settle(**{name: arguments.count(name, getattr(self, name))})

    def build(self, builder: Builder) -> None:
        builder.dataset_views.append(self._view)

    def _view(self, dataset: Dataset) -> Dataset:
        chosen = self.num_classes or dataset.one_hot_width
        return dataset.one_hot(chosen or len(dataset.source.classes) or self.default)
