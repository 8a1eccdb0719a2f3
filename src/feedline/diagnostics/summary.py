"""A check's facts in words, for the terminal and for the page."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from feedline.diagnostics.check import Finding, Item, Report
from feedline.diagnostics.statistics import mask_value_name
from feedline.diagnostics.text import counted

_ITEMS, _KEYS, _MASK_VALUES = 5, 3, 40


def facts_in_words(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if facts["layout"]:
        yield "Layout", facts["layout"]
    if facts["unlabelled"] == facts["loaded"] > 0 and not facts["mask_values"]:
        yield "Labels", "none, so every label is -1"
    elif facts["labels_from"] and facts["classes"]:
        yield "Labels", f"from {facts['labels_from']}"
    yield from (("Not used", words) for words in facts["unused"])
    yield "Samples", f"{facts['samples']:,}, of which {facts['loaded']:,} load"
    if facts["formats"]:
        yield "Formats", ", ".join(f"{kind} {n:,}" for kind, n in facts["formats"].items())
    for name, spread in facts["sizes"].items():
        yield name.capitalize(), ", ".join(f"{word} {n:,}" for word, n in spread.items())
    if ranked := sorted(facts["classes"], key=lambda row: row["samples"]):
        least, most = (f"{row['name']} ({row['samples']:,})" for row in (ranked[0], ranked[-1]))
        even = ranked[0]["samples"] == ranked[-1]["samples"]
        sizes = f"each with {ranked[0]['samples']:,}" if even else f"from {least} to {most}"
        unlabelled = f"; {facts['unlabelled']:,} unlabelled" * bool(facts["unlabelled"])
        yield "Classes", f"{len(ranked):,}, {sizes}{unlabelled}"
    if values := facts["mask_values"]:
        shown = [f"{mask_value_name(row)} {row['share']:.2%}" for row in values[:_MASK_VALUES]]
        yield "Mask values", ", ".join(shown + more(len(values), _MASK_VALUES))
    for reason, count in facts["slow_path_reasons"].items():
        yield "Left to Pillow", f"{counted(count, 'file')}: {reason}"


def more(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] * (count > shown)


def conclusion(report: Report) -> str:
    if report.has(only_faults=True):
        return "There are faults to put right."
    return "No faults; some things to know." if report.has(only_faults=False) else "No faults."


def lines(report: Report) -> Iterator[str]:
    for split in report.splits:
        yield split.name
        yield from (f"  {name + ':':16}{words}" for name, words in facts_in_words(split.facts))
        yield from _findings(split.findings)
        yield ""
    if report.between:
        yield "Between the splits"
        yield from _findings(report.between)
        yield ""
    yield conclusion(report)


def _findings(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"  {finding.title}: {len(finding):,}"
        if len(finding):
            shown = [*map(_item, finding.items(_ITEMS)), *more(len(finding), _ITEMS)]
            yield from (f"    {line}" for line in (*shown, finding.advice))


def _item(item: Item) -> str:
    keys = [place.key for place in islice(item.places, _KEYS)] + more(item.count_of_places, _KEYS)
    return f"{', '.join(keys)}: {item.remark}" if keys else item.remark
