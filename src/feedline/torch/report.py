"""The one line that a loader logs about its speed."""

import logging

_log = logging.getLogger("feedline")


class Report:
    """Logs the first line that it is given: as a warning if something is slow."""

    def __init__(self) -> None:
        self.is_done = False

    def log(self, line: str, is_slow: bool = False) -> None:
        if not self.is_done:
            self.is_done = True
            _log.log(logging.WARNING if is_slow else logging.INFO, "feedline: %s", line)
