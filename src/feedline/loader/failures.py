"""Collects the samples that could not be loaded, and stops a run that has too many."""

import logging

from feedline.engine.assembly import Result
from feedline.errors import DataError, SampleError

_log = logging.getLogger("feedline")
_FEWEST_JUDGED = 100  # a share of fewer samples than this says little
_FEWEST_ALL_BAD = 4  # one of many ranks may draw a few samples that all fail by chance


class Failures:
    """Counts a rank's failures an epoch at a time, against its own part of the epoch."""

    def __init__(self, on_error: str, most_share: float, count: int) -> None:
        self.errors: dict[int, SampleError] = {}
        self._on_error, self._most_share, self._count = on_error, most_share, count
        self.begin_epoch(1)

    def begin_epoch(self, world: int) -> None:
        self._world = world
        self._rows = self._failed_rows = 0
        self._failed: set[int] = set()

    def note(self, result: Result) -> None:
        """Records a batch's failures. Raises if they may not be skipped, or are too many."""
        own = max(self._count // self._world, 1)
        self._rows += result.request.samples
        for error in result.errors:
            self._skip(error, keeps_row=result.request.valid is not None)
        all_bad = self._failed_rows == self._rows >= max(own, min(self._count, _FEWEST_ALL_BAD))
        too_many = len(self._failed) > self._most_share * max(own, _FEWEST_JUDGED)
        if result.errors and (too_many or all_bad) and self._most_share < 1:
            last = result.errors[-1]
            whose = "this rank's " if self._world > 1 else ""
            raise DataError(
                f"{len(self._failed)} of {whose}{max(own, len(self._failed))} samples cannot be "
                f"loaded, which is more than max_error_share={self._most_share}. The last is "
                f"{last.key}: {last.cause}. See loader.errors for all of them."
            ) from last
        if self._rows >= own:
            self.begin_epoch(self._world)

    def _skip(self, error: SampleError, keeps_row: bool) -> None:
        if self._on_error == "raise":
            raise error
        if not self.errors:
            kept = (
                " Its row repeats another sample, with False in batch['valid']."
                if keeps_row
                else ""
            )
            _log.warning(
                "feedline: skipping %r: %r (see loader.errors).%s", error.key, error.cause, kept
            )
        _drop_frames(error)
        self.errors.setdefault(error.index, error)
        self._failed.add(error.index)
        self._failed_rows += 1


def _drop_frames(error: BaseException) -> None:
    """Removes the tracebacks, which would keep a file's bytes and pixels in memory."""
    waiting, seen = [error], set()
    while waiting:
        link = waiting.pop()
        seen.add(id(link))
        link.__traceback__ = None
        waiting += [e for e in (link.__cause__, link.__context__) if e and id(e) not in seen]
