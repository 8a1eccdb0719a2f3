"""What commands print: results, warnings and progress bars.

All text goes through here, because a file's name may hold codes that steer a terminal.
"""

import json
import logging
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from feedline.cli.spelling import in_options
from feedline.diagnostics.text import visible
from feedline.errors import SampleError

# Exit codes, as diff and grep have them.
FAULTS_FOUND, CANNOT_RUN = 1, 2

_ERRORS_SHOWN = 20


def warn(text: object) -> None:
    print(visible(text), file=sys.stderr)


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(visible(line))


def show_json(values: Mapping[str, object]) -> None:
    json.dump(values, sys.stdout, indent=1)
    print()


def list_errors(errors: Sequence[SampleError], own: Collection[str] = ()) -> list[dict[str, str]]:
    """Prints the first few errors, and returns all of them for JSON. `own` is `in_options`'s."""
    for error in errors[:_ERRORS_SHOWN]:
        warn(f"{error.key}: {in_options(error.cause, own)}")
    if len(errors) > _ERRORS_SHOWN:
        warn(f"and {len(errors) - _ERRORS_SHOWN:,} more")
    return [{"key": error.key, "cause": error.cause} for error in errors]


class Notices(logging.Handler):
    """Prints the library's warnings safely, since they name files too."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(in_options(record.getMessage()))


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # Rich 13 prints an empty line for a disabled bar.
    with Progress(console=console, transient=True, disable=console.quiet) as bars:
        task = bars.add_task(title, total=total)
        yield lambda amount: bars.advance(task, amount)
