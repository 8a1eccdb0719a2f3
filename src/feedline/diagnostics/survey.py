"""Reads and decodes every sample once, on all cores, and keeps a few numbers for each."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import closing

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.cache.location import cache_root
from feedline.codecs import decoding
from feedline.datasets.dataset import Dataset
from feedline.datasets.source import UNLABELLED
from feedline.diagnostics.survey_backend import SAME_FORMAT, SurveyBackend, SurveyJob, Totals
from feedline.diagnostics.survey_kernels import NOTE
from feedline.diagnostics.viewing import built
from feedline.engine.scheduler import Scheduler
from feedline.engine.stores import Stores
from feedline.ops.masks import WIDE_IDS
from feedline.plan.pipeline import Pipeline
from feedline.runtime.request import BatchRequest
from feedline.runtime.target_values import has_target_values
from feedline.runtime.workspace import Runtime

_ROWS_IN_A_REQUEST = 32
_FORMAT_OF_DECODER = {
    decoding.JPEG_BASELINE: "JPEG",
    decoding.JPEG_PROGRESSIVE: "JPEG",
    decoding.PNG_DECODE: "PNG",
    decoding.PNG_DEEP: "PNG",
    decoding.PNG_ON_BACKGROUND: "PNG",
    decoding.TIFF_DECODE: "TIFF",
    decoding.WEBP_DECODE: "WEBP",
}


class Survey:
    """What one reading of a dataset finds. Totals are over the samples that load.

    With `mean_size`, the pixels are added up as well: by channel, and as an image of that height
    and width unless it is (0, 0). `white` is as in `Decode`.
    """

    def __init__(
        self,
        dataset: Dataset,
        advance: Callable[[int], None] = lambda count: None,
        threads: int | None = None,
        mean_size: tuple[int, int] | None = None,
        channels: int = 3,
        white: float | None = None,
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
        # Deep images are added up apart, so that the sums of the others stay exact.
        self.deep_sums, self.deep_planes = np.zeros(self.sums.shape), np.zeros(self.planes.shape)
        self.adds_pixels = mean_size is not None
        self._format_of = Image.registered_extensions()
        steps = [T.Decode(channels=channels), *([T.Resize(mean_size)] if self.planes.size else [])]
        builder = built([T.Decode(white=white), steps])
        builder.options.dtype = "float32" if self.adds_pixels else None
        if builder.options.target_values is None:
            builder.options.target_values = has_target_values(dataset)
        runtime = Runtime(Pipeline(builder), dataset.schema)
        totals = Totals(self.mask_counts, self.sums, self.planes, self.deep_sums, self.deep_planes)
        self._read_all(SurveyBackend(runtime, totals, self.adds_pixels), threads, advance)

    @property
    def loaded(self) -> np.ndarray:
        return self.notes["width"] > 0

    @property
    def unlabelled(self) -> int:
        return int(self.loaded.sum()) - self._labelled

    def class_counts(self) -> list[tuple[str, int]]:
        """In the order of the labels. Named classes that have no sample are there too."""
        named_parts = self.dataset.has_masks or self.dataset.schema.objects
        if self._has_quantities or (named_parts and not self._labelled):
            return []  # the names are then those of the masks' ids, or of the objects' labels
        labels, counts = np.unique(self.labels[self.labels >= 0], return_counts=True)
        found = dict.fromkeys(range(len(self.dataset.source.classes)), 0) | self._set_counts
        found |= zip(labels.tolist(), counts.tolist(), strict=True)
        return [(class_name(self.dataset, label), found[label]) for label in sorted(found)]

    def _read_all(
        self, backend: SurveyBackend, threads: int | None, advance: Callable[[int], None]
    ) -> None:
        count = len(self.dataset)
        starts = range(0, count, _ROWS_IN_A_REQUEST)
        parts = (np.arange(start, min(start + _ROWS_IN_A_REQUEST, count)) for start in starts)
        requests = (BatchRequest(indices, keys=indices) for indices in parts)
        scheduler = Scheduler(backend, Stores(cache_root()), threads, 2, SurveyJob.finish)
        with closing(scheduler.begin(requests, self.dataset)) as reading:
            while scheduled := reading.next_job():
                self._add(scheduled.job)
                advance(len(scheduled.job.rows))
        backend.free()

    def _add(self, job: SurveyJob) -> None:
        """The job's samples follow one another in the dataset."""
        start, decoders, failures = (
            int(job.rows.indices[0]),
            job.notes["decoder"],
            job.rows.failures,
        )
        names = self.dataset.source.relative_keys(job.rows.indices)
        self.notes[start : start + len(decoders)] = job.notes
        for row in sorted(failures):
            self.failures[start + row] = sys.intern(str(failures[row]))
        rows = np.flatnonzero(job.notes["width"])
        kinds = [_FORMAT_OF_DECODER.get(slot, "pixels in memory") for slot in decoders.tolist()]
        for layer, declined in zip(self.dataset.schema.layers[1:], job.declined[1:], strict=True):
            for row, (_, words) in declined.items():
                self.slow[start + row] = "" if row in failures else f"its {layer.name}: {words}"
        for row in rows.tolist():
            kind, words = job.declined[0].get(row, (kinds[row], ""))
            self.formats[start + row] = kind
            if words:
                self.slow[start + row] = words
            if decoders[row] >= 0 or words:
                self.misnamed[start + row] = self._named_format(names[row], kind) != kind
        if len(rows):
            self._add_labels(start + rows, job.rows.samples.columns(rows).get("label"))

    def _named_format(self, name: str, otherwise: str) -> str:
        named = self._format_of.get(name[name.rfind(".") :].lower(), otherwise)
        return SAME_FORMAT.get(named, named)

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
