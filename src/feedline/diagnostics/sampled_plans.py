"""The plans that the loader draws for real samples, whose boxes and masks have a say in them."""

import ctypes
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.diagnostics.survey import SurveyJob
from feedline.plan.operations import OPERATION
from feedline.plan.pipeline import Pipeline
from feedline.runtime.workspace import Workspace


@dataclass
class Drawn:
    """One view, up to its first Python step. Its addresses last as long as its pipeline."""

    plan: np.void
    operations: np.ndarray


class _Drawing(SurveyJob):
    drawn: list[list[Drawn]]

    def _go_on(self, workspace: Workspace, row: int) -> None:
        for view in range(len(self._pipeline.views)):
            plan = workspace.state(view)["plan"].copy()[0]
            stored = ctypes.string_at(int(plan["operations"]), plan["count"] * OPERATION.itemsize)
            self.drawn[row].append(Drawn(plan, np.frombuffer(stored, OPERATION)))


def draw(
    pipeline: Pipeline, dataset: Dataset, indices: np.ndarray, keys: np.ndarray
) -> list[list[Drawn]]:
    """The views of each sample under its key; none for one that cannot be planned."""
    job = _Drawing(pipeline, dataset, indices, keys)
    job.survey["plans_only"], job.drawn = 1, [[] for _ in indices]
    with closing(job.samples):
        job.work(Workspace(pipeline.options, 0))
    return job.drawn
