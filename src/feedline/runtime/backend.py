"""What a backend has to provide. The CPU, the GPU and a survey of a dataset each have one."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Protocol, TypeVar

from feedline.runtime.batches import Batches
from feedline.runtime.request import BatchRequest, Sources
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime, Workspace


class Job(Protocol):
    """A backend's work on one or more requests. `rows.cancel()` ends it early."""

    rows: Rows

    def work(self, workspace: Workspace) -> None:
        """Runs rows until each has been taken. Any number of threads may call this at once."""

    def finish(self, workspace: Workspace) -> None:
        """Is called once, after every call of `work` has returned."""


class BatchJob(Job, Protocol):
    """A job that leaves the pixels of a batch for each request."""

    batches: Batches
    on_gpu: bool  # If so, `finish` must be called inside `Device.stream`.


SomeJob = TypeVar("SomeJob", bound=Job, covariant=True)


class Backend(Protocol[SomeJob]):
    """Makes the jobs of one pipeline, and keeps their memory from one job to the next."""

    runtime: Runtime
    on_gpu: bool

    def start(self, rows: Rows, keep: int) -> SomeJob:
        """Does not wait for anything. About `keep` batches will be alive at once."""

    def most_rows(self) -> int | None:
        """The number of rows up to which small requests share a job.

        It is None until a first job has shown how much memory a row takes.
        """

    def free(self) -> None:
        """Gives back the memory that it keeps."""


def run_now(
    backend: Backend[SomeJob],
    requests: Sequence[BatchRequest],
    dataset: Sources | None = None,
    finish: Callable[[SomeJob, Workspace], None] = lambda job, workspace: job.finish(workspace),
) -> SomeJob:
    """Runs the requests as one job on the calling thread, and returns it finished."""
    rows = Rows(backend.runtime, requests, dataset)
    with closing(rows.samples), backend.runtime.workspace() as workspace:
        job = backend.start(rows, keep=4 * len(requests))
        job.work(workspace)
        finish(job, workspace)
    return job
