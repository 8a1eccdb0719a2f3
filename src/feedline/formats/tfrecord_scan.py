"""Finds the records of a TFRecord file and their labels, and finds them again after damage."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint32

from feedline.formats.example import ABSENT, FEATURE, INTEGERS, find_features
from feedline.formats.streams import StreamCursor
from feedline.formats.tfrecord import FOOTER, HEADER, payload_size
from feedline.formats.tfrecord_features import Names
from feedline.formats.window import NO_FILE, PAGE, WINDOW, peek
from feedline.jit.kernel import address_of, entry, inlined
from feedline.jit.memory import Record, load, record
from feedline.storage.spans import MAX_BYTES

LABELLED, NO_INTEGER, BAD_LENGTH, TOO_LARGE, CUT = range(5)  # a row's state

ROW = np.dtype(
    [("offset", "i8"), ("label", "i8"), ("size", "i4"), ("crc", "u4"), ("state", "i1")], align=True
)
_PROGRESS = np.dtype([("offset", "i8"), ("lost", "i8"), ("needed", "i8")], align=True)
_COUNTS = np.dtype([("least", "i8"), ("most", "i8"), ("kinds", "i8")], align=True)
_ROWS_A_CALL = 1 << 14
_STREAM_BYTES = 1 << 20


class Scan(NamedTuple):
    """The records of one file, and what their features hold."""

    rows: np.ndarray  # of `ROW`. A stretch that cannot be read is one row.
    counts: np.ndarray  # for each name: the least and most values, and a bit for each kind seen


@inlined
def _note(window: Record, row: Record, features: int, counts: int, wanted: int) -> None:
    """Fills the row's label, state and CRC, and adds its features to the counts."""
    end = row.offset + row.size - FOOTER
    row.state = NO_INTEGER
    if wanted and find_features(window, row.offset + HEADER, end, features, wanted):
        label = record(features, FEATURE, 0)
        if label.kind == INTEGERS and label.count == 1:
            row.label, row.state = label.value, LABELLED
        for i in range(wanted):
            feature, seen = record(features, FEATURE, i), record(counts, _COUNTS, i)
            if feature.kind != ABSENT:
                seen.least, seen.most = (
                    min(seen.least, feature.count),
                    max(seen.most, feature.count),
                )
                seen.kinds |= 1 << feature.kind
    footer = peek(window, end, FOOTER)
    row.crc = load(footer, uint32) if footer else 0


@entry
def _scan(
    window_at: int, progress_at: int, end: int, features: int, counts: int, wanted: int, rows: int
) -> int:
    """Fills up to `_ROWS_A_CALL` zeroed rows with records that lie wholly before `end`."""
    window, progress = record(window_at, WINDOW, 0), record(progress_at, _PROGRESS, 0)
    count, progress.needed = 0, HEADER
    while count < _ROWS_A_CALL and progress.offset + HEADER <= end:
        header = peek(window, progress.offset, HEADER)
        if header == 0:
            break
        payload, row = payload_size(header), record(rows, ROW, count)
        if not 0 <= payload <= MAX_BYTES - HEADER - FOOTER:
            if not progress.lost:
                row.offset, row.state = progress.offset, BAD_LENGTH if payload < 0 else TOO_LARGE
                count += 1
            progress.offset, progress.lost = progress.offset + 1, 1
            continue
        size, progress.lost = HEADER + payload + FOOTER, 0
        if progress.offset + size > end:
            progress.needed = size
            break
        row.offset, row.size = progress.offset, size
        _note(window, row, features, counts, wanted)
        progress.offset += size
        count += 1
    return count


class Scanner:
    """Scans one file. The first of `names` is taken for the label."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = Names(names)
        self._progress = np.zeros(1, _PROGRESS)
        self._counts = np.zeros(len(names), _COUNTS)
        self._counts["least"] = MAX_BYTES
        self._rows: list[np.ndarray] = []

    def file(self, path: str, size: int) -> Scan:
        """Reads about a page for each record. Raises OSError."""
        page = np.empty(PAGE, np.uint8)
        with open(path, "rb") as file:
            window = np.array([(address_of(page), 0, 0, file.fileno(), 0)], WINDOW)
            self._run(window, size)
        if error := int(window["error"][0]):
            raise OSError(error, os.strerror(error))
        return self._finish(size, broken=False)

    def stream(self, cursor: StreamCursor) -> Scan:
        while True:
            offset, _, needed = self._progress[0].tolist()
            wanted = max(needed, _STREAM_BYTES)
            data = np.frombuffer(cursor.at(offset, wanted), np.uint8)
            window = np.array([(address_of(data), offset, len(data), NO_FILE, 0)], WINDOW)
            self._run(window, offset + len(data))
            if len(data) < wanted:
                return self._finish(offset + len(data), cursor.broken is not None)

    def _run(self, window: np.ndarray, end: int) -> None:
        count, wanted = _ROWS_A_CALL, self._names.features
        while count == _ROWS_A_CALL:
            rows = np.zeros(_ROWS_A_CALL, ROW)
            count = _scan(window, self._progress, end, wanted, self._counts, len(wanted), rows)
            self._rows.append(rows[:count].copy())

    def _finish(self, end: int, broken: bool) -> Scan:
        offset, lost, _ = self._progress[0].tolist()
        if not lost and (broken or offset < end):
            self._rows.append(np.array([(offset, 0, 0, 0, CUT)], ROW))
        return Scan(np.concatenate(self._rows), self._counts)
