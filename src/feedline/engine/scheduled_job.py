"""A job on its way through the threads: made, assembled, and perhaps sent to a GPU."""

import time
from collections import Counter

from feedline.datasets.dataset import Dataset
from feedline.engine.assembly import Assembly, BatchRequest
from feedline.engine.device_output import Delivery
from feedline.engine.mixing import Mixing
from feedline.runtime.job import Job
from feedline.runtime.workspace import Workspace


class Work(Assembly):
    """A job as the crew sees it."""

    def __init__(
        self,
        job: Job,
        requests: list[BatchRequest],
        dataset: Dataset,
        mixing: Mixing | None,
        delivery: Delivery,
    ) -> None:
        super().__init__(job, requests, dataset, mixing)
        self.turns: list[tuple[Counter[str], int]] = []
        self._idle: list[float] = []
        self.gpu_counts: tuple[int, Counter[str]] = 0, Counter()
        self._delivery, self.sent_at = delivery, 0.0

    def work(self, workspace: Workspace) -> None:
        began = time.thread_time()
        self.job.work(workspace)
        seconds, by_pillow = workspace.take_counts()
        self.turns.append((seconds, by_pillow))
        self._idle.append(min(seconds["storage"], seconds.total() - time.thread_time() + began))

    def share_blocked(self) -> float:
        """The share of the threads' time in which they waited for storage, and used no core."""
        return sum(self._idle) / (sum(seconds.total() for seconds, _ in self.turns) or 1)

    def finish(self, workspace: Workspace) -> None:
        if not self.job.on_gpu:
            super().finish(workspace)

    def send(self, workspace: Workspace) -> None:
        """Leaves every batch complete on the GPU."""
        with self._delivery.gpu.lane():
            if self.job.on_gpu:
                self.gpu_counts = self.job.launch(workspace)  # type: ignore[attr-defined]
                self.turns.append(workspace.take_counts())
            results = self.assemble_all(workspace)
            sent = [self._delivery.send(result.batch) for result in results]
        for result, batch in zip(results, sent, strict=True):
            result.batch = batch
        self.sent_at = time.perf_counter()

    def cancel(self) -> None:
        self.job.cancel()
