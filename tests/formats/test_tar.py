import io
import tarfile

import numpy as np
import pytest

from feedline.formats import tar
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.storage import spans
from tests.support.guarded import guarded_copy
from tests.support.shards import mutations, tar_bytes

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
FILES = {
    "a.jpg": b"x" * 512,
    "é ü.txt": b"",
    "d" * 90 + "/" + "n" * 60 + ".cls": b"7",
    "z": b"y" * 513,
}


def members(data):
    last = 0

    def read(offset, size):
        nonlocal last
        assert offset >= last
        last = offset
        return data[offset : offset + size]

    return list(tar.members(read))


@pytest.mark.parametrize("format", FORMATS)
def test_members_are_those_that_tarfile_finds(format):
    data = tar_bytes(FILES, format)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        expected = [(m.name, m.offset_data - 512, m.size) for m in archive]
    assert [member[:3] for member in members(data)] == expected
    assert [member.name for member in members(data + data)] == 2 * list(FILES)


def test_every_cut_before_the_end_mark_is_a_fault():
    data = tar_bytes(FILES, tarfile.PAX_FORMAT)
    end = members(data)[-1].offset + 3 * 512
    for size in range(0, end + 1, 64):
        assert "cut short" in members(data[:size])[-1].cause


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_tars_give_members_or_faults(format):
    data = tar_bytes(FILES, format).rstrip(b"\0") + bytes(511 + 512)
    for damaged in mutations(data, 1000):
        found = members(damaged)
        if not any(isinstance(member, tar.Fault) for member in found):
            assert len(found) == len(FILES)
            assert all(member.offset + 512 + member.size <= len(damaged) for member in found)


@pytest.mark.parametrize("size", [0, 511, 512, 1024])
def test_unwrapping_checks_the_header_within_its_bytes(size):
    data = tar_bytes(FILES)
    memory, span = guarded_copy(data[:size]), np.zeros(1, spans.SPAN)
    for error in (0, 1):
        span[["data", "length"]] = address_of(memory), size
        span["context"] = members(data)[0].check + error
        assert (tar.unwrap_member(span, 0) == status.OK) == (size >= 512 and not error)
