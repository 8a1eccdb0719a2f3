"""Shows the result of a check, as lines for a terminal or as one HTML page.

The page has no script and nothing to fetch. It is built as a tree and written by ElementTree, so a
file's name can never become markup.
"""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from xml.etree.ElementTree import Element, tostring

import numpy as np

from feedline.diagnostics.check import Facts, Finding, Item, Report, Split
from feedline.diagnostics.objects import ObjectShare
from feedline.diagnostics.statistics import mask_value_name
from feedline.diagnostics.survey import Survey, class_name
from feedline.diagnostics.text import counted, more, visible
from feedline.diagnostics.viewing import Thumbnail, mask_colour, thumbnails
from feedline.runtime.spread import spread_over

_TEXT_ITEMS, _TEXT_KEYS, _MASK_VALUES = 5, 3, 40
_PAGE_ITEMS, _PICTURED_ITEMS, _PAGE_KEYS, _EXAMPLES, _BARS, _BINS, _SIDE = (
    200,
    12,
    6,
    16,
    40,
    10,
    112,
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c1c1e; background: white; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ddd; margin-top: 2.5rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
th { text-align: left; font-weight: 400; color: #666; padding-right: 1rem; vertical-align: top }
.facts th { white-space: nowrap }
.fault { color: #c00000 } .note { color: #9a6200 } .none { color: #1d7a34 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 0 2rem }
.chart { width: 100%; font-size: 13px; border-spacing: 0; table-layout: fixed }
.chart th { width: 42% } .chart td:last-child { width: 20%; text-align: right }
.bar { height: 11px }
.gallery { display: flex; flex-wrap: wrap; gap: .7rem }
figure { margin: 0; width: 112px; font-size: 12px }
img { width: 112px; height: 112px; object-fit: contain; background: #f2f2f4; display: block }
ul { padding: 0; margin: 0 } p { margin: .3rem 0 }
li { display: flex; gap: .8rem; padding: .3rem 0; border-top: 1px solid #eee }
li img { width: 64px; height: 64px }
code { display: block; font-size: 13px }
"""


def facts_in_words(facts: Facts) -> Iterator[tuple[str, str]]:
    """A heading and a text for each fact that is worth showing."""
    if facts["layout"]:
        yield "Layout", facts["layout"]
    if facts["objects"]:
        yield "Labels", f"from {facts['labels_from']}"
    elif facts["unlabelled"] == facts["loaded"] > 0 and not facts["mask_values"]:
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
        unlabelled = f"; {facts['unlabelled']:,} unlabelled" if facts["unlabelled"] else ""
        yield "Classes", f"{len(ranked):,}, {sizes}{unlabelled}"
    if objects := sorted(facts["objects"], key=lambda row: row["objects"]):
        yield "Objects", _object_words(objects)
    if values := facts["mask_values"]:
        shown = [f"{mask_value_name(row)} {row['share']:.2%}" for row in values[:_MASK_VALUES]]
        yield "Mask values", ", ".join(shown + more(len(values), _MASK_VALUES))
    for reason, count in facts["slow_path_reasons"].items():
        yield "Left to Pillow", f"{counted(count, 'file')}: {reason}"


def _object_words(ranked: list[ObjectShare]) -> str:
    """`ranked` has the rarest class first."""
    least, most = (f"{row['name']} ({row['objects']:,})" for row in (ranked[0], ranked[-1]))
    classes = f"{len(ranked):,} classes, from {least} to {most}" if ranked[1:] else "one class"
    return f"{sum(row['objects'] for row in ranked):,} in {classes}"


def conclusion(report: Report) -> str:
    if report.has(only_faults=True):
        return "There are faults to put right."
    return "No faults; some things to know." if report.has(only_faults=False) else "No faults."


def lines(report: Report) -> Iterator[str]:
    """The report for a terminal."""
    for split in report.splits:
        yield split.name
        yield from (f"  {name + ':':16}{words}" for name, words in facts_in_words(split.facts))
        yield from _finding_lines(split.findings)
        yield ""
    if report.between:
        yield "Between the splits"
        yield from _finding_lines(report.between)
        yield ""
    yield conclusion(report)


def _finding_lines(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"  {finding.title}: {len(finding):,}"
        if len(finding):
            shown = [*map(_item_line, finding.items(_TEXT_ITEMS)), *more(len(finding), _TEXT_ITEMS)]
            yield from (f"    {line}" for line in (*shown, finding.advice))


def _item_line(item: Item) -> str:
    keys = [place.key for place in islice(item.places, _TEXT_KEYS)] + more(
        item.count_of_places, _TEXT_KEYS
    )
    return f"{', '.join(keys)}: {item.remark}" if keys else item.remark


def page(report: Report) -> str:
    """The report as HTML."""
    style = Element("style")
    style.text = _STYLE
    policy = Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    viewport = Element("meta", name="viewport", content="width=device-width")
    title = _tag("title", f"Feedline check: {report.splits[0].name}")
    parts = [_tag("h1", "Feedline check"), _tag("p", conclusion(report))]
    if report.between:
        parts += [_tag("h2", "Between the splits"), *map(_finding_element, report.between)]
    parts += [part for split in report.splits for part in _split(split)]
    head = _tag("head", [_tag("meta", charset="utf-8"), policy, viewport, title, style])
    root = _tag("html", [head, _tag("body", parts)], lang="en")
    return "<!doctype html>\n" + tostring(root, "unicode", "html")


def _tag(tag: str, content: str | Iterable[Element] = (), kind: str = "", **named: str) -> Element:
    """An element with text or children. `kind` is its CSS class."""
    element = Element(tag, named | ({"class": kind} if kind else {}))
    if isinstance(content, str):
        element.text = visible(content)
    else:
        element.extend(list(content))
    return element


def _split(split: Split) -> Iterator[Element]:
    survey, facts = split.survey, facts_in_words(split.facts)
    yield _tag("h2", split.name)
    yield _tag("table", (_tag("tr", [_tag("th", a), _tag("td", b)]) for a, b in facts), "facts")
    yield _tag("div", _charts(split), "charts")
    yield _tag("h3", "Some samples")
    figures = []
    for index in sorted(spread_over(survey.dataset, _EXAMPLES, 0).tolist()):
        label = int(survey.labels[index])
        caption = _tag("figcaption", class_name(survey.dataset, label) if label >= 0 else "")
        figures += [_tag("figure", [image, caption]) for image in _thumbnail(survey, index)]
    yield _tag("div", figures, "gallery")
    yield from map(_finding_element, split.findings)


def _charts(split: Split) -> Iterator[Element]:
    classes = sorted(split.facts["classes"], key=lambda row: -row["samples"])
    title = "Samples in each class"
    if len(classes) > _BARS:
        title, classes = "The largest and smallest classes", [*classes[:10], *classes[-10:]]
    if classes:
        yield _chart(title, [(row["name"], row["samples"]) for row in classes])
    if objects := sorted(split.facts["objects"], key=lambda row: -row["objects"])[:_BARS]:
        yield _chart("The commonest objects", [(row["name"], row["objects"]) for row in objects])
    notes, loaded = split.survey.notes, split.survey.loaded
    for name in ("width", "height") if loaded.any() else ():
        sides = notes[name][loaded]
        edges = np.geomspace(sides.min(), sides.max() + 1, _BINS + 1).round().astype(int)
        counts, edges = np.histogram(sides, np.unique(edges))
        spans = zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
        bars = [(f"{a:,} to {b - 1:,}" if b - a > 1 else f"{a:,}", n) for a, b, n in spans]
        yield _chart(f"{name.capitalize()} in pixels", bars)
    if values := sorted(split.facts["mask_values"], key=lambda row: -row["pixels"])[:_BARS]:
        bars = [(mask_value_name(row), row["pixels"]) for row in values]
        colours = [f"rgb{mask_colour(row['value'])};outline:1px solid #999" for row in values]
        yield _chart("The commonest mask values", bars, colours)


def _chart(title: str, bars: Sequence[tuple[str, int]], colours: Sequence[str] = ()) -> Element:
    most, rows = max(count for _, count in bars) or 1, []
    for (name, count), colour in zip(bars, colours or ["#3b7dd8"] * len(bars), strict=True):
        bar = _tag("div", (), "bar", style=f"width:{count / most:.1%};background:{colour}")
        shown = f"{count / 1e6:,.0f} M" if count >= 1e7 else f"{count:,}"
        rows.append(_tag("tr", [_tag("th", name), _tag("td", [bar]), _tag("td", shown)]))
    return _tag("div", [_tag("h3", title), _tag("table", rows, "chart")])


def _finding_element(finding: Finding) -> Element:
    kind = "none" if not len(finding) else "fault" if finding.is_fault else "note"
    parts = [_tag("h3", f"{finding.title}: {len(finding):,}", kind)]
    if len(finding):
        items = [
            _item_element(item, n < _PICTURED_ITEMS)
            for n, item in enumerate(finding.items(_PAGE_ITEMS))
        ]
        items += [_tag("li", f"{w}; --json lists all") for w in more(len(finding), _PAGE_ITEMS)]
        parts += [_tag("p", finding.advice), _tag("ul", items)]
    return _tag("section", parts, finding.kind)


def _item_element(item: Item, pictured: bool) -> Element:
    places = list(islice(item.places, _PAGE_KEYS))
    keys = [place.key for place in places] + more(item.count_of_places, _PAGE_KEYS)
    words = _tag("div", [*(_tag("code", key) for key in keys), _tag("span", item.remark)])
    return _tag("li", [*(_thumbnail(*places[0]) if pictured and places else ()), words])


def _thumbnail(survey: Survey, index: int) -> Iterator[Element]:
    """Nothing, for a sample that cannot be loaded."""
    (source,) = thumbnails(survey.dataset[[index]], np.zeros(1, np.int64), _SIDE, threads=1)
    if isinstance(source, Thumbnail):
        stream = io.BytesIO()
        source.picture.save(stream, "JPEG", quality=85)
        address = "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()
        yield _tag("img", src=address, alt="", title=visible(survey.dataset.key(index)))
