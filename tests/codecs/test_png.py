import io
import os
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from feedline.codecs import reasons
from feedline.codecs.pillow import decode_image, decode_mask
from feedline.codecs.png import libdeflate
from feedline.errors import BadSample
from tests.support.images import encoded, photo
from tests.support.png import FORMS, SAMPLES, assemble, decode, random_chunks
from tests.support.shared import needs_data, real_files

pytestmark = pytest.mark.skipif(not libdeflate.AVAILABLE, reason="Pillow decodes PNGs here")

FUZZ_ROUNDS = int(os.environ.get("FEEDLINE_FUZZ_ROUNDS", 1500))


def pillows(data, channels):
    return decode_image(data, channels)[0] if channels else np.atleast_3d(decode_mask(data))


def any_window(rng):
    def choose(width, height):
        left, top = int(rng.integers(width)), int(rng.integers(height))
        return left, top, int(rng.integers(width - left)) + 1, int(rng.integers(height - top)) + 1

    return choose


def cropped(pixels, job):
    left, top, width, height = job["window"]
    return pixels[top : top + height, left : left + width]


def sample(*extra):
    first, *rest = random_chunks(np.random.default_rng(0), 20, 40, 2, 8)
    return [first, *extra, *rest]


@pytest.mark.simd
@pytest.mark.parametrize("channels", [0, 1, 3, 4])
@pytest.mark.parametrize(("colour", "depth"), FORMS)
def test_every_form_filter_and_window_equals_pillow(colour, depth, channels):
    rng = np.random.default_rng([colour, depth, channels])
    for width, height in [(1, 1), (1, 70), (16, 32), (33, 17), (700, 3), (45, 150)]:
        for filters in (range(5), [2, 3, 4]):
            data = assemble(
                random_chunks(rng, width, height, colour, depth, filters, height % 4 + 1)
            )
            if channels == 0 and depth == 16 and SAMPLES[colour] > 2:
                assert decode(data, channels)[1]["reason"] == reasons.PNG_DEEP_COLOUR_MASK
                continue
            want = pillows(data, channels)
            assert_array_equal(decode(data, channels)[0], want, strict=True)
            got, job = decode(data, channels, any_window(rng))
            assert_array_equal(got, cropped(want, job))


@needs_data
@pytest.mark.parametrize("path", real_files("pngsuite/*.png"), ids=lambda path: path.stem)
def test_pngsuite(path):
    data = path.read_bytes()
    got, job = decode(data)
    if path.name.startswith("x"):
        assert got is None
        with pytest.raises(BadSample):
            decode_image(data)
        return
    image = Image.open(io.BytesIO(data))
    if image.mode == "I;16":
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    assert_array_equal(decode_image(data)[0], image.convert("RGB"))
    if image.info.get("interlace") or data[28]:
        assert job["reason"] == reasons.PNG_INTERLACED
        return
    assert_array_equal(got, image.convert("RGB"))
    for channels in (0, 1, 4):
        got, job = decode(data, channels)
        if channels == 0 and data[24] == 16 and data[25] in (2, 6):  # A mask needs its low bytes.
            assert job["reason"] == reasons.PNG_DEEP_COLOUR_MASK
        elif job["reason"] != reasons.PNG_COLOUR_KEY:
            assert_array_equal(got, pillows(data, channels))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("endian", "<>")
def test_orientation_equals_pillows(orientation, endian):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "maker", orientation
    data = encoded(photo(9, 14), "PNG", exif=exif)
    got, job = decode(data)
    assert got is not None
    assert job["orientation"] == decode_image(data)[1]


XMP = b"XML:com.adobe.xmp\0\0\0\0\0<x %b </x>"


@pytest.mark.parametrize(
    ("chunk", "reason"),
    [
        ((b"iTXt", XMP % b'tiff:Orientation="6"'), reasons.PNG_ORIENTATION),
        ((b"iTXt", XMP % b"<tiff:Orientation>8</tiff:Orientation>"), reasons.PNG_ORIENTATION),
        ((b"iTXt", XMP % b"<tiff:Orientation>1</tiff:Orientation>"), 0),
        ((b"tEXt", b"Raw profile type exif\0"), reasons.PNG_ORIENTATION),
        ((b"tEXt", b"Comment\0hello"), 0),
        ((b"acTL", struct.pack(">II", 2, 0)), reasons.PNG_ANIMATED),
        ((b"NEWS", b""), reasons.PNG_DAMAGED),
    ],
)
def test_what_is_left_to_pillow(chunk, reason):
    got, job = decode(assemble(sample(chunk)))
    assert (got is None, job["reason"]) == (bool(reason), reason)
    assert reason == 0 or reason in reasons.PNG_WORDS


def test_damage_below_the_window_is_still_found():
    header, *data, end = sample()
    rows = zlib.decompress(b"".join(body for _, body in data))
    bad_filter = rows[:-61] + b"\5" + rows[-60:]
    valid = zlib.compress(rows)
    bad_adler = valid[:-1] + bytes([valid[-1] ^ 1])
    for stream in (valid, bad_adler, *map(zlib.compress, (bad_filter, rows[:-1], rows + b"\0"))):
        got, _ = decode(assemble([header, (b"IDAT", stream), end]), 3, lambda *size: (0, 0, 1, 1))
        assert (got is not None) == (stream is valid)


def test_a_header_cannot_claim_memory_that_its_data_could_not_fill():
    _, *rest = sample()
    header = b"IHDR", struct.pack(">IIBBBBB", 16000, 16000, 8, 2, 0, 0, 0)
    _, job = decode(assemble([header, *rest]), 3, lambda *size: pytest.fail("it was opened"))
    assert job["reason"] == reasons.PNG_DAMAGED


def test_every_prefix_and_changed_byte_is_noticed():
    data = assemble(random_chunks(np.random.default_rng(0), 5, 4, 3, 4))
    for at in range(len(data)):
        assert decode(data[:at])[0] is None
        assert decode(data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :])[0] is None


def mutated(rng):
    """Damage behind valid CRCs, so that it gets past the first check."""
    form = FORMS[rng.integers(len(FORMS))]
    chunks = random_chunks(rng, *rng.integers(1, 50, 2), *form, pieces=rng.integers(1, 3))
    exif = Image.Exif()
    exif[0x112] = 6
    chunks.insert(1, (b"eXIf", exif.tobytes()[6:]))
    chunks.insert(-1, (b"iTXt", XMP % b'tiff:Orientation="1"'))
    for _ in range(rng.integers(1, 3)):
        at, how = rng.integers(len(chunks)), rng.integers(6)
        name, body = chunks[at][0], bytearray(chunks[at][1])
        if how == 0:
            chunks.insert(rng.integers(len(chunks)), chunks[at])
        elif how == 1:
            del chunks[at]
        elif how == 2:
            chunks[at] = name, bytes(body[: rng.integers(len(body) + 1)])
        elif body:
            body[rng.integers(len(body))] = rng.integers(rng.choice([9, 256]))
            chunks[at] = name, bytes(body)
    return assemble(chunks)


@pytest.mark.simd
def test_mutated_files_are_declined_or_equal_pillow():
    decoded = 0
    for seed in range(FUZZ_ROUNDS):
        rng = np.random.default_rng(seed)
        data, channels = mutated(rng), rng.choice([0, 1, 3, 4])
        got, job = decode(data, channels, any_window(rng))
        assert (got is None) == (decode(data, channels)[0] is None), seed
        if got is not None:
            decoded += 1
            assert_array_equal(got, cropped(pillows(data, channels), job), err_msg=str(seed))
    assert decoded > FUZZ_ROUNDS // 10
