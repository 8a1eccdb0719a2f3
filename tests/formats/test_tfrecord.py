import gzip
import os
import zlib

import numpy as np
import pytest

from feedline.formats import protobuf, tfrecord, tfrecord_unwrap
from feedline.formats.protobuf import bytes_field, varint
from feedline.formats.streams import StreamCursor, inflated
from feedline.formats.tfrecord_features import NOT_EXAMPLE, Names, feature_names, read_features
from feedline.formats.tfrecord_scan import BAD_LENGTH, CUT, Scanner
from feedline.jit import status
from feedline.jit.crc import checksum
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.storage import spans
from feedline.storage.blobs import LocalBlob
from tests.support.guarded import guarded_copy
from tests.support.shards import mutations, record, write

SIDES = ["ymin", "xmin", "ymax", "xmax"]
RICH = {"image": b"picture", "label": -3, "many": [1, 300, 1 << 40], "height": 1, "width": 7}
RICH |= {side: [0.25, 0.5] for side in SIDES}


def integer_field(number, value):
    return varint(number << 3) + varint(value)


def entry(name, feature):
    return bytes_field(1, bytes_field(1, name) + bytes_field(2, feature))


def parsed(payload):
    data = tfrecord.framed(payload)
    found = read_features([data], feature_names(data))[0]
    return found if isinstance(found, str) else {k: list(v) for k, v in found.items()}


@pytest.mark.simd
def test_crc_equals_the_bitwise_definition():
    assert checksum(b"123456789") == 0xE3069283
    data, state, expected = os.urandom(8200), 0xFFFFFFFF, []
    for byte in data:
        expected.append(state ^ 0xFFFFFFFF)
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    for size in [*range(20), *range(4070, 4100), *range(8150, 8180)]:
        assert checksum(guarded_copy(data[:size])) == expected[size]


def test_writes_the_bytes_that_tensorflow_does():
    payload = "0a100a0e0a056c6162656c12051a030a0107"
    assert record({"label": 7}).hex() == f"1200000000000000241f6425{payload}368c84b9"


def test_reads_every_legal_encoding():
    unpacked = bytes_field(3, integer_field(1, 5) + integer_field(1, -1))
    floats = bytes_field(2, b"\x0d" + np.float32(1.5).tobytes())
    unknown = integer_field(9, 1) + b"\x49" + bytes(8) + bytes_field(7, b"x")
    value_first = bytes_field(1, bytes_field(2, floats) + unknown + bytes_field(1, b"f"))
    first = entry(b"i", floats) + value_first + entry(b"empty", b"") + unknown
    payload = bytes_field(1, first) + unknown + bytes_field(1, entry(b"i", unpacked))
    assert parsed(payload) == {"i": [5, -1], "f": [1.5], "empty": []}


def test_reads_long_lists():
    assert parsed(protobuf.example({"n": np.arange(-5, 5000)})) == {"n": list(range(-5, 5000))}


def test_agrees_with_protobuf_on_damaged_examples():
    tf = pytest.importorskip("tensorflow")
    from google.protobuf.message import DecodeError

    agreed = 0
    for payload in mutations(record(RICH)[12:-4], 1500):
        try:
            message = tf.train.Example.FromString(payload)
        except DecodeError:
            continue
        ours = parsed(payload)
        for name, feature in message.features.feature.items() if ours != NOT_EXAMPLE else ():
            kind = feature.WhichOneof("kind")
            theirs = list(getattr(feature, kind).value) if kind else []
            np.testing.assert_equal(ours[name], theirs)
            agreed += 1
    assert agreed > 500


@pytest.mark.parametrize("at_end", [True, False])
def test_kernels_stay_inside_damaged_examples(at_end):
    names, scratch = Names(["image", *SIDES, "many", "height", "width"]), Scratch()
    context, span = np.zeros(1, tfrecord_unwrap.CONTEXT), np.zeros(1, spans.SPAN)
    results = set()
    for payload in mutations(record(RICH)[12:-4], 1500, seed=at_end):
        data = guarded_copy(tfrecord.framed(payload), at_end)
        read_features([data.data], feature_names(data.data))
        context[0] = int.from_bytes(data[-4:], "little"), address_of(names.features), 8
        span[["offset", "size"]] = address_of(data), len(data)
        span[["unwrap", "context"]] = tfrecord_unwrap.unwrap_record.address, address_of(context)
        scratch.release()
        results.add(result := spans.read_span(span, scratch.address))
        if result == status.OK:
            assert 0 <= span["data"][0] - address_of(data) <= len(data) - span["length"][0]
    assert results == {status.OK, status.UNREADABLE}


class _Guarded:
    """A cursor whose every reply ends at a guard page."""

    broken = None

    def __init__(self, data):
        self.data = data

    def at(self, offset, size):
        return guarded_copy(self.data[offset : offset + size])


def test_scans_find_or_count_every_undamaged_record(tmp_path):
    records = [record({"label": n, "image": bytes([n]) * 9 * n}) for n in range(6)]
    for data in mutations(b"".join(records), 400):
        rows = Scanner(["label"]).stream(_Guarded(data)).rows
        path = write(tmp_path / "fuzzed", data)
        assert Scanner(["label"]).file(path, len(data)).rows.tolist() == rows.tolist()
        found = {data[at : at + size] for at, size in rows[["offset", "size"]].tolist()}
        missed = {one for one in records if one in data} - found
        # A record that has lost bytes reaches into the next, whose remains then count as a loss.
        assert len(missed) <= np.isin(rows["state"], [BAD_LENGTH, CUT]).sum()


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_streams_give_any_forward_range(tmp_path, compress):
    parts = [os.urandom(700_000), bytes(20_000_000), b"", b"end"]
    path = write(tmp_path / "joined", [*map(compress, parts), bytes(100)])
    cursor, whole = StreamCursor(inflated(LocalBlob(str(path)))), b"".join(parts)
    for at, size in [(0, 5), (3, 600_000), (699_990, 20), (15_000_000, 9), (20_699_999, 99)]:
        assert cursor.at(at, size) == whole[at : at + size]
    assert cursor.at(1 << 40, 1) == b""
    assert cursor.broken is None
