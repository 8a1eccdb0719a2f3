"""The list of commands, and how their errors become messages and exit codes."""

import logging
import sys
import traceback
from typing import Annotated, cast

import typer

from feedline.cli import bench, check, describe, output, prepare
from feedline.cli.options import with_shared
from feedline.cli.run import SETTINGS as RUN_SETTINGS
from feedline.cli.run import run as run_script
from feedline.cli.spelling import in_options
from feedline.errors import FeedlineError

app = typer.Typer(
    help="Turn image files into training batches.",
    epilog="Exit codes: 0, all is well; 1, the data has faults; 2, the command could not run.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = bench.bench, describe.preview, check.check, describe.stats, prepare.index, prepare.pack
for command in COMMANDS:
    app.command()(with_shared(command))
app.command(context_settings=RUN_SETTINGS)(run_script)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to import

        output.show([f"feedline {version('feedline')}"])
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Typer takes the options that come before a command from this signature."""


# Typer's class for every mistake in a command line has no public name in all its versions.
_UsageError = cast(type[typer.BadParameter], typer.BadParameter.__base__)


def run(arguments: list[str]) -> int:
    """Returns the exit code."""
    log, notices = logging.getLogger("feedline"), output.Notices()
    log.addHandler(notices)
    try:
        return app(arguments or ["--help"], prog_name="feedline", standalone_mode=False) or 0
    except _UsageError as error:
        message = error.format_message()
        stop = "" if message.endswith((".", "?")) else "."
        output.warn(f"feedline: {message}{stop} See --help.")
    except FeedlineError as error:
        own = [name for c in COMMANDS if c.__name__ == arguments[0] for name in c.__annotations__]
        output.warn(f"feedline: {in_options(error, own)}")
    except OSError as error:
        output.warn(f"feedline: {error}")
    except MemoryError as error:
        output.warn(f"feedline: there is not enough memory. {error}")
    except Exception:  # Python's own exit code would say that the data has faults
        for line in traceback.format_exc().splitlines():
            output.warn(line)
    finally:
        log.removeHandler(notices)
    return output.CANNOT_RUN


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run(sys.argv[1:]))
