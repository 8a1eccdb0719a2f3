"""`feedline check`, and the opening of the splits that it compares."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from feedline.cli.options import (
    Data,
    Device,
    Overwrite,
    Recipe,
    Seed,
    Shared,
    Threads,
    Train,
    White,
    steps_for,
)
from feedline.cli.output import progress
from feedline.cli.spelling import in_options
from feedline.cli.writing import Target
from feedline.diagnostics.text import counted
from feedline.errors import ConfigError, DataError, FeedlineError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset
    from feedline.diagnostics.pixels import Comparison

_REASONS_SHOWN = 10


def check(
    shared: Shared,
    data: Data,
    other: Annotated[
        str | None, Argument(help="A second split: its path or, with --split, its name.")
    ] = None,
    other_root: Annotated[str | None, Option(help="--root for the second split.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", "--html", help="Write the report as an HTML page.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 on any finding.")] = False,
    pixels: Annotated[
        bool, Option("--pixels", help="Instead, compare a recipe's pixels with Pillow's.")
    ] = False,
    recipe: Recipe = None,
    train: Train = True,
    samples: Annotated[int, Option(help="How many --pixels compares.", min=1)] = 200,
    device: Device = None,
    seed: Seed = 0,
    white: White = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find damaged, misnamed, rotated and duplicate files, wrong boxes, and leaks between splits.

    Given a root with several splits, it compares them all. Exits with 1 if a sample cannot be
    loaded, masks or boxes are in doubt, an image is in two splits, or their classes differ.
    """
    if pixels and (other is not None or out):
        raise ConfigError("--pixels compares one dataset and writes no page. Run it by itself.")
    if not pixels and (recipe or device):
        raise ConfigError("--recipe and --device apply to --pixels. Add that, or leave them out.")
    if other_root and other is None:
        raise ConfigError("--other-root applies to a second split. Name one, or leave it out.")
    target = out and Target(out, (".html", ".htm"), overwrite)
    opened = OpenedSplits()
    if pixels:
        opened.splits.append((shared, data, shared.open(data)))
    elif other is None:
        opened.add_root(shared, data)
    else:
        opened.add(shared, data)
        opened.add_second(replace(shared, root=other_root or shared.root), data, other)
    splits = opened.splits
    datasets = [dataset for _, _, dataset in splits]
    if pixels:
        from feedline.diagnostics.pixels import compare

        steps = steps_for(recipe, train, datasets[0])
        with progress("Comparing", min(samples, len(datasets[0]))) as advance:
            found = compare(
                datasets[0], steps, samples, seed, advance, device=device, threads=threads
            )
        values = asdict(found)
        return shared.report(values, _pixel_lines(found), not found.passed)

    from feedline.diagnostics.check import Report
    from feedline.diagnostics.report import lines, page
    from feedline.diagnostics.survey import Survey

    if out:
        for options, source, dataset in splits:
            options.refuse_inside(out, source, dataset)
    names = [f"{source} ({given.split})" if given.split else source for given, source, _ in splits]
    with progress("Reading", sum(map(len, datasets))) as advance:
        surveys = [Survey(dataset, advance, threads, white=white) for dataset in datasets]
    report = Report(*zip(names, surveys, strict=True), refused=[*map(in_options, opened.refused)])
    if target:
        target.write(page(report).encode())
    text = [*lines(report), f"Wrote {out}"] if out else lines(report)
    values = report.as_json() if shared.as_json else {}
    shared.report(values, text, report.has(only_faults=not strict))


def _pixel_lines(found: "Comparison") -> Iterator[str]:
    for difference, which in (
        (found.exact, ""),
        (found.approximate, " with a hue turn or a smooth warp, which may round otherwise"),
    ):
        if difference.images:
            where = (
                f", in {difference.key} (the mean is {difference.mean:.2g})"
                if difference.key
                else ""
            )
            images = counted(difference.images, "image") + which
            yield f"Largest difference from Pillow in {images}: {difference.largest:g}/255{where}"
    if found.masks:
        yield f"Wrong pixels in {counted(found.masks, 'mask')}: {found.differing_mask_pixels:,}"
    yield from (f"No Pillow equivalent, so left out: {step}" for step in found.left_out)
    reasons = sorted(found.not_compared.items(), key=lambda pair: -pair[1])
    for reason, count in reasons[:_REASONS_SHOWN]:
        yield f"Not compared, {counted(count, 'sample')}: {reason}"
    if others := sum(count for _, count in reasons[_REASONS_SHOWN:]):
        yield f"Not compared, {counted(others, 'sample')}: other reasons, which --json lists"


class OpenedSplits:
    """Opens the splits to compare, and collects the reasons why others do not open."""

    def __init__(self) -> None:
        self.splits: list[tuple[Shared, str, Dataset]] = []  # each with its options and its path
        self.refused: list[str] = []  # errors of `open` that are findings, and do not end the check

    def add(self, shared: Shared, data: str) -> None:
        from feedline.datasets.labels.siblings import UnlikeTraining

        try:
            dataset = shared.open(data)
        except UnlikeTraining as error:
            self.refused.append(str(error))
            dataset = shared.open(data, classes=error.classes)
        self.splits.append((shared, data, dataset))

    def add_second(self, shared: Shared, data: str, other: str) -> None:
        """Opens `other` as a split of the data if there is one of that name, or else as a path."""
        if shared.split and re.fullmatch(r"[\w+-]+", other):
            try:
                return self.add(replace(shared, split=other), data)
            except FeedlineError:
                if not os.path.exists(other):
                    raise
        self.add(replace(shared, split=None), other)

    def add_root(self, shared: Shared, data: str) -> None:
        """Every split, if the data has several and none was chosen."""
        from feedline.datasets.files.splits import SeveralSplits

        try:
            if not (names := _splits_of_table(shared, data)):
                return self.add(shared, data)
        except SeveralSplits as error:
            if shared.split is not None:
                raise
            names = error.names
        self._add_each(shared, data, names)

    def _add_each(self, shared: Shared, data: str, names: list[str]) -> None:
        from feedline.datasets.files.splits import is_training

        if {"train", "val"} <= set(names):  # as in Pascal VOC, where it is just those two together
            names = [name for name in names if name != "trainval"]
        for name in sorted(names, key=lambda name: not is_training(name)):
            try:
                self.add(replace(shared, split=name), data)
            except FeedlineError as error:
                self.refused.append(f"{name}: {error}")
        if not self.splits:
            raise DataError(self.refused[0])


def _splits_of_table(shared: Shared, data: str) -> list[str]:
    """The values of a table's column "split", if there are several."""
    if shared.split is not None or not data.lower().endswith((".csv", ".tsv", ".jsonl")):
        return []
    try:
        table = shared.open(data, label=False, classes=None, fields=["split"])
    except FeedlineError:  # it has no such column, or a fault that the next opening reports
        return []
    names = sorted({str(name).lower() for name in table.source.column("split")})
    return names if len(names) > 1 else []
