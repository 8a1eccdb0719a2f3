"""The arguments of `feedline.open`, as commands take them."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from feedline.cli.progress import progress
from feedline.errors import SampleError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset

Data = Annotated[str, typer.Argument(help="A folder, list, shard, pattern or URL.")]
Root = Annotated[str | None, typer.Option(help="Where a list's paths start.")]
Split = Annotated[str | None, typer.Option(help="One of the data's splits.")]
Image = Annotated[str | None, typer.Option(help="The images' column, feature or folder.")]
Label = Annotated[str | None, typer.Option(help="The labels' column or feature.")]
Mask = Annotated[str | None, typer.Option(help="The masks' column, feature or folder.")]
Fields = Annotated[list[str] | None, typer.Option(help="Another column or feature; repeatable.")]

_ERRORS_SHOWN = 20


def open_data(
    data: str,
    root: str | None,
    split: str | None,
    image: str | None,
    label: str | None,
    mask: str | None,
    fields: list[str] | None,
) -> "Dataset":
    import feedline as fl
    from feedline.datasets.shard_threads import shown_by

    with shown_by(progress):
        return fl.open(data, root, None, split, image, label, mask, fields)


def list_errors(errors: Sequence[SampleError]) -> None:
    for error in errors[:_ERRORS_SHOWN]:
        print(repr(f"{error.key}: {error.cause}"), file=sys.stderr)  # names may hold escape codes
    if len(errors) > _ERRORS_SHOWN:
        print(f"and {len(errors) - _ERRORS_SHOWN:,} more", file=sys.stderr)
