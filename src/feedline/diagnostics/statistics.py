"""The mean and deviation of a dataset's pixels, its mean image, and how common each class is."""

from dataclasses import dataclass
from fractions import Fraction
from typing import TypedDict

import numpy as np

from feedline.diagnostics.objects import ObjectShare, ObjectSurvey
from feedline.diagnostics.survey import Survey
from feedline.errors import DataError


class ClassShare(TypedDict):
    """How common one class is among the samples that load."""

    name: str
    samples: int
    share: float


class MaskShare(TypedDict):
    """How common one value is among the pixels of all masks."""

    value: int
    name: str | None
    pixels: int
    share: float


@dataclass(frozen=True)
class Statistics:
    """A dataset's statistics. A large image weighs more, except in `mean_image`."""

    samples: int
    pixels: int
    mean: list[float]  # from 0 to 1, in RGB order, as `Normalize` takes them
    std: list[float]
    mean_image: np.ndarray  # float32 [H, W, C] from 0 to 255, in BGR order, as `recipes.food` does
    classes: list[ClassShare]
    unlabelled: int
    mask_values: list[MaskShare]
    objects: list[ObjectShare]


def statistics(survey: Survey) -> Statistics:
    """Needs a survey that was given a `mean_size`."""
    samples = int(survey.loaded.sum())
    if not samples:
        index, cause = next(iter(survey.failures.items()))
        raise DataError(
            f"No sample can be loaded. The first is {survey.dataset.key(index)}: {cause}."
        )
    pixels = int(np.dot(survey.notes["width"].astype(np.int64), survey.notes["height"]))
    deep_sums = np.vectorize(Fraction)(survey.deep_sums)
    sums = (survey.sums.astype(object) + deep_sums).tolist()  # Fractions keep the variance exact.
    planes = survey.planes + survey.deep_planes
    return Statistics(
        samples,
        pixels,
        [float(plain / pixels) / 255 for plain, _ in sums],
        [max(squares * pixels - plain * plain, 0) ** 0.5 / pixels / 255 for plain, squares in sums],
        np.ascontiguousarray((planes[::-1] / samples).transpose(1, 2, 0), np.float32),
        class_shares(survey),
        survey.unlabelled,
        mask_shares(survey),
        ObjectSurvey(survey).shares(),
    )


def class_shares(survey: Survey) -> list[ClassShare]:
    samples = max(int(survey.loaded.sum()), 1)
    return [{"name": name, "samples": n, "share": n / samples} for name, n in survey.class_counts()]


def mask_shares(survey: Survey) -> list[MaskShare]:
    counts, total = survey.mask_counts, int(survey.mask_counts.sum())
    names = () if survey.class_counts() else survey.dataset.source.classes
    return [
        {
            "value": value,
            "name": names[value] if value < len(names) else None,
            "pixels": int(counts[value]),
            "share": int(counts[value]) / total,
        }
        for value in np.flatnonzero(counts).tolist()
    ]


def mask_value_name(row: MaskShare) -> str:
    return f"{row['value']} ({row['name']})" if row["name"] else str(row["value"])
