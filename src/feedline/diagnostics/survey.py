"""Reads and decodes every sample once, on all cores, and keeps a few numbers for each."""

import ctypes
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.codecs import decoding, reasons
from feedline.codecs.pillow_open import opened
from feedline.datasets.dataset import Dataset
from feedline.datasets.source import UNLABELLED
from feedline.diagnostics.survey_kernels import (
    NOTE,
    SUMS_LANES,
    SURVEY,
    add_pixels,
    padded,
    survey_rows,
)
from feedline.diagnostics.viewing import built
from feedline.distributed.cores import fair_share
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.ops.masks import WIDE_IDS
from feedline.plan.pipeline import Pipeline
from feedline.runtime.job import Job
from feedline.runtime.workspace import Workspace
from feedline.transforms import arguments

_FEWEST_ROWS, _PREPARED_ROWS = 4, 64
_MOST_ROWS = 256  # whose values a uint16 can add up
_FORMAT_OF_DECODER = {
    decoding.JPEG_BASELINE: "JPEG",
    decoding.JPEG_PROGRESSIVE: "JPEG",
    decoding.PNG_DECODE: "PNG",
    decoding.WEBP_DECODE: "WEBP",
}
_SAME_FORMAT = {"MPO": "JPEG", "DIB": "BMP"}


class SurveyJob(Job):
    """Some rows, of which a `NOTE` is taken."""

    def __init__(
        self, pipeline: Pipeline, dataset: Dataset, indices: np.ndarray, keys: np.ndarray
    ) -> None:
        super().__init__(pipeline, (), dataset.samples(indices), keys, (), _PREPARED_ROWS, 0)
        self.notes, self.survey = np.zeros(len(indices), NOTE), np.zeros(1, SURVEY)
        self.survey["notes"] = address_of(self.notes)
        self.foreign: dict[int, tuple[str, str]] = {}  # the format and why Pillow has the file
        self.foreign_masks: dict[int, tuple[str, str]] = {}

    def _advance(self, workspace: Workspace, cursor: np.ndarray) -> int:
        return workspace.run(self, cursor, partial(self._kernel, workspace))

    def _kernel(self, workspace: Workspace, *records: np.ndarray) -> int:
        result = survey_rows(self.survey, *records)
        if result == status.NEEDS_PILLOW:
            with suppress(BadSample):  # the workspace is about to meet the same
                self._note_foreign(workspace)
        return result

    def _note_foreign(self, workspace: Workspace) -> None:
        row, is_mask = int(workspace.record["row"]), workspace.record["context"]["is_mask"]
        span = (self.samples.layers[1] if is_mask else self.samples.layers[0])[row]  # type: ignore[index]
        if span["shape"][2]:
            return
        with opened(ctypes.string_at(int(span["data"]), int(span["length"]))) as image:
            kind = _SAME_FORMAT.get(str(image.format), str(image.format))
        reason = int(workspace.record["mask" if is_mask else "image"]["decoding"]["reason"])
        words = reasons.WORDS.get(kind, {}).get(reason, f"{kind} has no fast decoder")
        (self.foreign_masks if is_mask else self.foreign)[row] = kind, words


class _Block(SurveyJob):
    """Samples that follow one another."""

    def __init__(self, pipeline: Pipeline, survey: "Survey", rows: range) -> None:
        dataset, indices = survey.dataset, np.arange(rows.start, rows.stop)
        super().__init__(pipeline, dataset, indices, indices)
        self.start, self.names = rows.start, dataset.source.relative_keys(indices)
        self.survey["add_pixels"] = add_pixels.address if survey.adds_pixels else 0


class _Tally:
    """One thread's workspace, and the totals that it has yet to add to the survey's."""

    _adding = threading.Lock()

    def __init__(self, pipeline: Pipeline, survey: "Survey") -> None:
        self._workspace, self._survey, self._rows = Workspace(pipeline.options, 0), survey, 0
        channels, height, width = survey.planes.shape
        self._totals: dict[str, np.ndarray] = {
            "mask_counts": np.zeros_like(survey.mask_counts),
            "sums": np.zeros((channels, 2, SUMS_LANES), np.int64),
            "planes": np.zeros((channels, height, padded.py_func(width)), np.uint16),
        }

    def run(self, block: _Block) -> None:
        if self._rows + len(block.notes) > _MOST_ROWS:
            self.hand_in()
        self._rows += len(block.notes)
        for name, totals in self._totals.items():
            block.survey[name] = address_of(totals) if totals.size else 0
        block.work(self._workspace)

    def hand_in(self) -> None:
        survey, self._rows = self._survey, 0
        with self._adding:
            survey.mask_counts += self._totals["mask_counts"]
            survey.sums += self._totals["sums"].sum(axis=2)
            survey.planes += self._totals["planes"][..., : survey.planes.shape[2]]
        for totals in self._totals.values():
            totals.fill(0)


class Survey:
    """What one reading of a dataset finds. Totals are over the samples that load.

    With `mean_size`, the pixels are added up as well: by channel, and as an image of that height
    and width unless it is (0, 0).
    """

    def __init__(
        self,
        dataset: Dataset,
        advance: Callable[[int], None] = lambda count: None,
        threads: int | None = None,
        mean_size: tuple[int, int] | None = None,
        channels: int = 3,
    ) -> None:
        self.dataset = dataset
        self.notes = np.zeros(len(dataset), NOTE)
        self.failures: dict[int, str] = {}
        self.formats, self.slow = Remarks(len(dataset)), Remarks(len(dataset))
        self.misnamed = np.zeros(len(dataset), bool)
        self.labels = np.full(len(dataset), UNLABELLED, np.int64)  # where there is one class each
        self._labelled = 0
        self._set_counts: Counter[int] = Counter()  # where a label has a column for each class
        self._has_quantities = False  # in labels of that shape, which then name no classes
        self.mask_counts = np.zeros(WIDE_IDS * dataset.has_masks, np.int64)
        self.sums = np.zeros((channels, 2), np.int64)  # of the values, and of their squares
        self.planes = np.zeros((channels, *(mean_size or (0, 0))), np.int64)
        self.adds_pixels = mean_size is not None
        self._format_of = Image.registered_extensions()
        steps = [T.Decode(channels=channels), *([T.Resize(mean_size)] if self.planes.size else [])]
        threads = fair_share() if threads is None else arguments.count("threads", threads)
        with closing(self._blocks(Pipeline(built(steps)), threads)) as blocks:
            for block in blocks:
                self._add(block)
                advance(len(block.notes))

    @property
    def loaded(self) -> np.ndarray:
        return self.notes["width"] > 0

    @property
    def unlabelled(self) -> int:
        return int(self.loaded.sum()) - self._labelled

    def class_counts(self) -> list[tuple[str, int]]:
        """In the order of the labels. Named classes that have no sample are there too."""
        if self._has_quantities or (self.dataset.has_masks and not self._labelled):
            return []  # with masks, the names are those of their ids
        labels, counts = np.unique(self.labels[self.labels >= 0], return_counts=True)
        found = dict.fromkeys(range(len(self.dataset.source.classes)), 0) | self._set_counts
        found |= zip(labels.tolist(), counts.tolist(), strict=True)
        return [(class_name(self.dataset, label), found[label]) for label in sorted(found)]

    def _blocks(self, pipeline: Pipeline, threads: int) -> Generator[_Block, None, None]:
        tallies: dict[int, _Tally] = {}

        def run(block: _Block) -> None:
            if (thread := threading.get_ident()) not in tallies:
                tallies[thread] = _Tally(pipeline, self)
            tallies[thread].run(block)

        running: deque[tuple[_Block, Future[None]]] = deque()
        start, count = 0, len(self.dataset)
        with ThreadPoolExecutor(threads, "feedline") as pool:
            try:
                while running or start < count:
                    while start < count and len(running) < 3 * threads:
                        # Smaller towards the end, so that the threads finish together.
                        size = min(max((count - start) // (4 * threads), _FEWEST_ROWS), _MOST_ROWS)
                        rows = range(start, min(start + size, count))
                        block, start = _Block(pipeline, self, rows), rows.stop
                        running.append((block, pool.submit(run, block)))
                    running[0][1].result()
                    with closing(running[0][0].samples):
                        yield running.popleft()[0]
            finally:
                for block, _ in running:
                    block.cancel()
        for tally in tallies.values():
            tally.hand_in()

    def _add(self, block: _Block) -> None:
        start, decoders = block.start, block.notes["decoder"]
        self.notes[start : start + len(decoders)] = block.notes
        for row in sorted(block.failures):
            self.failures[start + row] = sys.intern(str(block.failures[row]))
        rows = np.flatnonzero(block.notes["width"])
        kinds = [_FORMAT_OF_DECODER.get(slot, "pixels in memory") for slot in decoders.tolist()]
        for row, (_, words) in block.foreign_masks.items():
            self.slow[start + row] = f"its mask: {words}" if row not in block.failures else ""
        for row in rows.tolist():
            kind, words = block.foreign.get(row, (kinds[row], ""))
            self.formats[start + row] = kind
            if words:
                self.slow[start + row] = words
            if decoders[row] >= 0 or words:
                self.misnamed[start + row] = self._named_format(block.names[row], kind) != kind
        if len(rows):
            self._add_labels(start + rows, block.samples.columns(rows).get("label"))

    def _named_format(self, name: str, otherwise: str) -> str:
        named = self._format_of.get(name[name.rfind(".") :].lower(), otherwise)
        return _SAME_FORMAT.get(named, named)

    def _add_labels(self, indices: np.ndarray, labels: object) -> None:
        if not isinstance(labels, np.ndarray):
            return
        if labels.ndim == 1 and labels.dtype.kind == "i":
            self.labels[indices] = labels
            self._labelled += int((labels >= 0).sum())
            return
        self._labelled += len(labels)
        if labels.ndim == 2 and np.isin(labels, (-1, 0, 1)).all():  # some lists write -1 for no
            self._set_counts.update(dict(enumerate((labels > 0).sum(axis=0).tolist())))
        else:
            self._has_quantities = True


class Remarks:
    """One of a few texts for each sample, in a byte. The empty text is no remark."""

    def __init__(self, count: int) -> None:
        self.codes, self._texts = np.zeros(count, np.uint8), [""]

    def __getitem__(self, index: int) -> str:
        return self._texts[self.codes[index]]

    def __setitem__(self, index: int, text: str) -> None:
        if text not in self._texts:
            self._texts.append(text)
        self.codes[index] = self._texts.index(text)

    def counts(self) -> dict[str, int]:
        """The commonest first."""
        counts = np.bincount(self.codes).tolist()
        pairs = [(self._texts[code], n) for code, n in enumerate(counts) if code and n]
        return dict(sorted(pairs, key=lambda pair: -pair[1]))


def class_name(dataset: Dataset, label: int) -> str:
    names = dataset.source.classes
    return names[label] if label < len(names) else str(label)
