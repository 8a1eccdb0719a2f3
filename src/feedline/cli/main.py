"""The list of commands, and how their errors end."""

import sys

import typer

from feedline.cli import bench, index, pack
from feedline.errors import FeedlineError

app = typer.Typer(
    help="Turn image files into training batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
app.command()(bench.bench)
app.command()(index.index)
app.command()(pack.pack)


def main() -> None:
    try:
        app(prog_name="feedline")
    except (FeedlineError, OSError) as error:
        print(f"feedline: {error}", file=sys.stderr)
        sys.exit(1)
