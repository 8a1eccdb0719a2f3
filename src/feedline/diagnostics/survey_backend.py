"""The backend that takes note of each sample, where the others write it into a batch."""

import ctypes
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline.codecs import reasons
from feedline.codecs.pillow_open import opened
from feedline.diagnostics.survey_kernels import (
    NOTE,
    SUMS_LANES,
    SURVEY,
    add_pixels,
    padded,
    survey_rows,
)
from feedline.errors import BadSample
from feedline.formats.deep_values import TIFF_SIGNATURES
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime, Workspace

SAME_FORMAT = {"MPO": "JPEG", "DIB": "BMP"}
_MOST_ROWS = 256  # A uint16 can add up the values of this many.


@dataclass
class Totals:
    """The sums over all samples. `SURVEY` describes each, and an empty one is not wanted."""

    mask_counts: np.ndarray
    sums: np.ndarray
    planes: np.ndarray
    deep_sums: np.ndarray
    deep_planes: np.ndarray


class _Tally:
    """The sums that one thread has yet to add to the totals, in the form that its kernel wants."""

    _adding = threading.Lock()

    def __init__(self, totals: Totals) -> None:
        channels, height, width = totals.planes.shape
        self._totals, self._rows = totals, 0
        self.own = Totals(
            np.zeros_like(totals.mask_counts),
            np.zeros((channels, 2, SUMS_LANES), np.int64),
            np.zeros((channels, height, padded.py_func(width)), np.uint16),
            np.zeros_like(totals.deep_sums),
            np.zeros_like(totals.deep_planes),
        )

    def make_room(self, rows: int) -> None:
        if self._rows + rows > _MOST_ROWS:
            self.hand_in()
        self._rows += rows

    def hand_in(self) -> None:
        totals, self._rows = self._totals, 0
        with self._adding:
            totals.mask_counts += self.own.mask_counts
            totals.sums += self.own.sums.sum(axis=2)
            totals.planes += self.own.planes[..., : totals.planes.shape[2]]
            totals.deep_sums += self.own.deep_sums
            totals.deep_planes += self.own.deep_planes
        for sums in vars(self.own).values():
            sums.fill(0)


class SurveyBackend:
    """A `Backend`. The totals are complete once `free` has been called."""

    on_gpu = False

    def __init__(self, runtime: Runtime, totals: Totals, adds_pixels: bool) -> None:
        self.runtime, self._totals = runtime, totals
        self.add_pixels = add_pixels.address if adds_pixels else 0
        self._tallies: dict[Workspace, _Tally] = {}

    def start(self, rows: Rows, keep: int) -> "SurveyJob":
        return SurveyJob(rows, self)

    def most_rows(self) -> int:
        return _MOST_ROWS

    def free(self) -> None:
        while self._tallies:
            self._tallies.popitem()[1].hand_in()
        self.runtime.free()

    def tally_of(self, workspace: Workspace) -> _Tally:
        if workspace not in self._tallies:
            self._tallies[workspace] = _Tally(self._totals)
        return self._tallies[workspace]


class SurveyJob:
    """A `Job` that leaves a `NOTE` for each row."""

    def __init__(self, rows: Rows, backend: SurveyBackend) -> None:
        self.rows, self._backend = rows, backend
        self.notes = np.zeros(len(rows), NOTE)
        # For each layer, the rows that are left to Pillow, with their format and the reason.
        self.declined: list[dict[int, tuple[str, str]]] = [{} for _ in rows.samples.layers]

    def work(self, workspace: Workspace) -> None:
        tally, survey = self._backend.tally_of(workspace), np.zeros(1, SURVEY)
        tally.make_room(len(self.rows))
        survey["notes"], survey["add_pixels"] = address_of(self.notes), self._backend.add_pixels
        for name, sums in vars(tally.own).items():
            survey[name] = address_of(sums) if sums.size else 0
        self.rows.run(workspace, partial(self._survey_rows, survey))

    def finish(self, workspace: Workspace) -> None:
        """The notes are complete as they are."""

    def _survey_rows(self, survey: np.ndarray, workspace: Workspace, cursor: np.ndarray) -> int:
        result = survey_rows(survey, self.rows.record, workspace.array, cursor)
        if result == status.NEEDS_PILLOW:
            with suppress(BadSample):  # Decoding is about to meet the same error.
                self._note_declined(workspace)
        return result

    def _note_declined(self, workspace: Workspace) -> None:
        layer = int(workspace.record["layer"])
        span = self.rows.samples.layers[layer][workspace.row]
        if span["shape"][2]:
            return
        data = ctypes.string_at(int(span["data"]), int(span["length"]))
        kind = "TIFF"  # Pillow does not open them all.
        if not data.startswith(TIFF_SIGNATURES):
            with opened(data) as image:
                kind = SAME_FORMAT.get(str(image.format), str(image.format))
        reason = int(workspace.sources[layer]["decoding"]["reason"])
        words = reasons.WORDS.get(kind, {}).get(reason, f"{kind} has no fast decoder")
        self.declined[layer][workspace.row] = kind, words
