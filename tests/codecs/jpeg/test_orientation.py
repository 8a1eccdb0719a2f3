import io
import struct

import pytest
from PIL import Image

from tests.support.images import encoded, photo
from tests.support.jpeg import Decoder, with_segment
from tests.support.shared import needs_data, real_files

XMP = b"http://ns.adobe.com/xap/1.0/\0"


def exif(order, kind, value, tag=0x0112):
    field = struct.pack(order + {3: "HHIH2x", 4: "HHII"}[kind], tag, kind, 1, value)
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(order + "HIH", 42, 8, 1)
    return b"Exif\0\0" + start + field + bytes(4)


def orientation(data):
    """Ours, which must be Pillow's."""
    decoder = Decoder(guard=True)
    decoder.decode(data, (0, 0, 1, 1))
    want = Image.open(io.BytesIO(data)).getexif().get(0x0112)
    assert decoder.job["orientation"][0] == (want if want in range(1, 9) else 1)
    return decoder.job["orientation"][0]


def with_notes(*bodies):
    data = encoded(photo(8, 8))
    for body in reversed(bodies):
        data = with_segment(data, 0xE1, body)
    return data


@pytest.mark.parametrize("kind", [3, 4])
@pytest.mark.parametrize("order", "<>")
def test_exif(order, kind):
    found = [orientation(with_notes(exif(order, kind, value))) for value in range(10)]
    assert found == [1, 1, 2, 3, 4, 5, 6, 7, 8, 1]


@pytest.mark.parametrize("text", [b'tiff:Orientation="6"', b"<tiff:Orientation>6"])
def test_xmp_at_every_offset(text):
    for before in range(70):
        decoys = (b"O tiff:Orientation=6 " * 4)[:before]
        assert orientation(with_notes(XMP + decoys + text + b" " * (before % 3 * 20))) == 6


def test_exif_comes_before_xmp():
    xmp = XMP + b'tiff:Orientation="3"'
    assert orientation(with_notes(xmp, exif("<", 3, 8))) == 8
    assert orientation(with_notes(xmp, exif("<", 3, 0))) == 1
    assert orientation(with_notes(xmp, exif("<", 3, 8, tag=0x0100))) == 3
    assert orientation(with_notes(exif(">", 3, 5), exif("<", 3, 8))) == 5


@needs_data
def test_real_files():
    assert {orientation(path.read_bytes()) for path in real_files("exif/*.jpg")} == set(range(1, 9))
