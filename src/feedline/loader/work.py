"""A job on its way through the threads: made, assembled, and perhaps sent to a card."""

import time
from collections import Counter

from feedline.cpu.job import Job
from feedline.cpu.worker import Worker
from feedline.datasets.dataset import Dataset
from feedline.loader.assembly import Assembly, Request
from feedline.loader.delivery import Delivery
from feedline.loader.mixing import Mixing


class Work(Assembly):
    """A job as the crew sees it."""

    def __init__(
        self,
        job: Job,
        requests: list[Request],
        dataset: Dataset,
        mixing: Mixing | None,
        delivery: Delivery,
    ) -> None:
        super().__init__(job, requests, dataset, mixing)
        self.turns: list[tuple[Counter[str], int]] = []
        self._idle: list[float] = []
        self.card_counts: tuple[int, Counter[str]] = 0, Counter()
        self._delivery, self.sent_at = delivery, 0.0

    def work(self, worker: Worker) -> None:
        began = time.thread_time()
        self.job.work(worker)
        seconds, by_pillow = worker.take_counts()
        self.turns.append((seconds, by_pillow))
        self._idle.append(min(seconds["storage"], seconds.total() - time.thread_time() + began))

    def share_blocked(self) -> float:
        """The share of the threads' time in which they waited for storage, and used no core."""
        return sum(self._idle) / (sum(seconds.total() for seconds, _ in self.turns) or 1)

    def finish(self, worker: Worker) -> None:
        if not self.job.on_card:
            super().finish(worker)

    def send(self, worker: Worker) -> None:
        """Leaves every batch complete on the card."""
        with self._delivery.card.lane():
            if self.job.on_card:
                self.card_counts = self.job.launch(worker)  # type: ignore[attr-defined]
                self.turns.append(worker.take_counts())
            results = self.assemble_all(worker)
            sent = [self._delivery.send(result.batch) for result in results]
        for result, batch in zip(results, sent, strict=True):
            result.batch = batch
        self.sent_at = time.perf_counter()

    def cancel(self) -> None:
        self.job.cancel()
