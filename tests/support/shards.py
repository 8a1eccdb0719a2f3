"""Small shards made by code, and a dataset's samples as stored."""

import io
import tarfile
from functools import cache

import numpy as np
import pytest

from feedline.datasets.records.originals import originals
from feedline.errors import SampleError
from feedline.formats import protobuf, tfrecord
from tests.support.images import encoded, photo


@cache
def jpeg(number):
    return encoded(photo(24 + number % 7, 32 + number % 5, seed=number))


def record(features):
    """Bytes become a bytes list; numbers, and lists of them, a list of their kind."""
    lists = {k: [v] if isinstance(v, bytes) else np.atleast_1d(v) for k, v in features.items()}
    return tfrecord.framed(protobuf.example(lists))


def slim_records(numbers, classes=3):
    return [record({"image/encoded": jpeg(n), "image/class/label": n % classes}) for n in numbers]


def tar_bytes(members, format=tarfile.USTAR_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return stream.getvalue()


def webdataset_members(numbers, classes=3):
    pairs = (((f"{n:04}.jpg", jpeg(n)), (f"{n:04}.cls", b"%d" % (n % classes))) for n in numbers)
    return dict(member for pair in pairs for member in pair)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else b"".join(data))
    return path


def stored(dataset):
    """The samples that can be read, and the errors of the others."""
    found = list(originals(dataset, np.arange(len(dataset))))
    errors = [sample for sample in found if isinstance(sample, SampleError)]
    return [sample for sample in found if not isinstance(sample, SampleError)], errors


def assert_holds(dataset, numbers, classes=3, lost=0):
    """Checks each image's bytes and label; returns the errors, of which there must be `lost`."""
    samples, errors = stored(dataset)
    assert len(errors) == lost, errors
    assert [sample.image.data for sample in samples] == [jpeg(n) for n in numbers]
    assert [sample.columns["label"] for sample in samples] == [n % classes for n in numbers]
    return errors


def columns(dataset):
    """The label and fields of the whole dataset, as one batch has them."""
    rows = np.arange(len(dataset))
    samples = dataset.samples(rows)
    if samples.needs_preparing:
        samples.prepare(0, len(rows))
    samples.close()
    assert not samples.failures
    return samples.columns(rows)


def mutations(data, count, seed=0):
    """The data with a few bytes changed, removed or added, or cut short."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(random.integers(1, 4)):
            at = int(random.integers(len(changed) + 1))
            new = bytes([random.choice([0, 1, 0x7F, 0x80, 0xFF, random.integers(256)])])
            edits = [(1, new), (1, new), (1, b""), (0, new), (10, new * 10), (len(changed), b"")]
            size, replacement = edits[random.integers(len(edits))]
            changed[at : at + size] = replacement
        yield bytes(changed)


def parquet_bytes(numbers):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table({"image": [jpeg(n) for n in numbers], "label": [n % 3 for n in numbers]})
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=4)
    return sink.getvalue().to_pybytes()
