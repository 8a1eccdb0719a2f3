"""The plans that the loader draws for real samples, whose boxes and masks have a say in them."""

from dataclasses import dataclass

import numpy as np

from feedline.datasets.dataset import Dataset
from feedline.jit import status
from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.operations import OPERATION
from feedline.plan.pipeline import Pipeline
from feedline.plan.plan import PLAN
from feedline.runtime.backend import run_now
from feedline.runtime.planning import claim_row, plan_row
from feedline.runtime.records import JOB, WORKSPACE
from feedline.runtime.request import BatchRequest
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime, Workspace

_PLANNED = 100  # a status of this kernel's own


@dataclass
class Drawn:
    """One view, up to its first Python step. Its addresses last as long as its pipeline."""

    plan: np.void
    operations: np.ndarray
    target_operations: np.ndarray | None = None


def draw(
    pipeline: Pipeline, dataset: Dataset, indices: np.ndarray, keys: np.ndarray
) -> list[list[Drawn]]:
    """The views of each sample under its key. A sample that cannot be planned has none."""
    backend = _PlanningBackend(Runtime(pipeline, dataset.schema))
    return run_now(backend, [BatchRequest(indices, keys)], dataset).drawn


@dataclass
class _PlanningBackend:
    """A `Backend` whose jobs stop once a row is planned."""

    runtime: Runtime
    on_gpu: bool = False

    def start(self, rows: Rows, keep: int) -> "_PlanningJob":
        return _PlanningJob(rows)

    def most_rows(self) -> int:
        return 0

    def free(self) -> None:
        self.runtime.free()


class _PlanningJob:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.drawn: list[list[Drawn]] = [[] for _ in range(len(rows))]

    def work(self, workspace: Workspace) -> None:
        self.rows.run(workspace, self._plan_rows)

    def finish(self, workspace: Workspace) -> None:
        """The plans are complete as they are."""

    def _plan_rows(self, workspace: Workspace, cursor: np.ndarray) -> int:
        while (result := _plan_one(self.rows.record, workspace.array, cursor)) == _PLANNED:
            for view in range(len(self.rows.runtime.pipeline.views)):
                plan = workspace.state(view)["plan"].copy()[0]
                plans = (
                    [plan, *workspace.records_at(plan["target"], 1, PLAN)]
                    if plan["target"]
                    else [plan]
                )
                lists = [
                    workspace.records_at(p["operations"], p["count"], OPERATION) for p in plans
                ]
                self.drawn[workspace.row].append(Drawn(plan, *map(np.copy, lists)))
            workspace.drop_row()
        return result


@entry
def _plan_one(job_at: int, workspace_at: int, cursor_at: int) -> int:
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    if not claim_row(job, workspace, cursor_at):
        return status.OK
    return plan_row(job, workspace)[0] or _PLANNED
