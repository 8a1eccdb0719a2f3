"""Files of which Pillow alone would give a part, other values, or nothing."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps

import feedline as fl
from feedline import transforms as T
from feedline.datasets.records.originals import originals
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened, through
from tests.support.masks import batch_of
from tests.support.png import SAMPLES, assemble

PHOTO = photo(24, 40)
SMALL_IDS = noise(24, 40, 0) % 4
WIDE_IDS = np.array([0, 1, 2, 300], np.uint16)[SMALL_IDS]


def png(values, colour, depth, *notes):
    """[H, W, samples] values, stored just as they are."""
    bits = values[..., None] >> np.arange(depth)[::-1] & 1
    rows = np.packbits(bits.reshape(len(values), -1), axis=1)
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), depth, colour, 0, 0, 0)
    stream = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    return assemble([(b"IHDR", header), *notes, (b"IDAT", stream), (b"IEND", b"")])


def tiff(*pages, **options):
    tifffile, stream = pytest.importorskip("tifffile"), io.BytesIO()
    with tifffile.TiffWriter(stream, byteorder=options.pop("byteorder", "<")) as writer:
        for page in pages:
            writer.write(page, **options)
    return stream.getvalue()


def ids_of(mask, steps=()):
    return batch_of(fl.open([PHOTO], mask=[mask]), steps)["mask"][0]


@pytest.mark.parametrize("colour", [0, 2, 4, 6])
def test_sixteen_bit_png_masks_give_their_ids(colour):
    values = np.dstack([WIDE_IDS] * SAMPLES[colour])
    if colour >= 4:
        values[..., -1] = 65535
    assert_array_equal(ids_of(png(values, colour, 16)), WIDE_IDS)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_sixteen_bit_tiff_masks_give_their_ids(byteorder, compression):
    options = {"photometric": "rgb", "byteorder": byteorder, "compression": compression}
    assert_array_equal(ids_of(tiff(np.dstack([WIDE_IDS] * 3), **options)), WIDE_IDS)
    with pytest.raises(fl.SampleError, match="separate planes"):
        ids_of(tiff(np.stack([WIDE_IDS] * 3), planarconfig="separate", **options))


@pytest.mark.parametrize(("green", "words"), [(1, "channels differ"), (9000, "colours")])
def test_sixteen_bit_colours_are_no_ids(green, words):
    with pytest.raises(fl.SampleError, match=words):
        ids_of(png(np.dstack([WIDE_IDS, WIDE_IDS + green, WIDE_IDS]), 2, 16))


@pytest.mark.parametrize("depth", [2, 4])
@pytest.mark.parametrize("notes", [(), [(b"tEXt", b"exif\0")]], ids=["ours", "Pillow"])
def test_shallow_grey_masks_give_their_ids(depth, notes):
    assert_array_equal(ids_of(png(SMALL_IDS[..., None], 0, depth, *notes)), SMALL_IDS)


@pytest.mark.parametrize(("ids", "stored"), [(SMALL_IDS, "u1"), (WIDE_IDS, ">u2")])
def test_netpbm_masks_give_their_ids(ids, stored):
    assert_array_equal(ids_of(b"P5 40 24 %d\n" % ids.max() + ids.astype(stored).tobytes()), ids)


def test_packed_masks_are_mapped_from_their_ids():
    masks = [png(SMALL_IDS[..., None], 0, 4), png(np.dstack([SMALL_IDS] * 3), 2, 16)]
    data = fl.open([PHOTO] * 2, mask=masks).map_masks({1: 7}, default=0)
    for original in originals(data, np.arange(2)):
        assert_array_equal(Image.open(io.BytesIO(original.mask.data)), (SMALL_IDS == 1) * 7)


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize(("bands", "channels"), [(4, 4), (5, 3), (5, 4)])
def test_a_tiffs_bands_are_not_dropped_unasked(planes, bands, channels):
    pixels = noise(24, 40, bands)
    data = tiff(
        pixels.transpose(2, 0, 1) if planes else pixels,
        photometric="rgb",
        planarconfig="separate" if planes else "contig",
        extrasamples=["unspecified"] * (bands - 3),
        compression="zlib",
    )
    with pytest.raises(fl.SampleError, match=f"{bands} bands.*partial_tiffs=True"):
        through(data, [T.Decode(channels=channels)])
    if not planes:  # which Pillow 12 cannot read at all
        assert_array_equal(through(data, [T.Decode(partial_tiffs=True)]), pixels[..., :3])


def test_a_fourth_band_is_dropped_as_alpha_is_and_alpha_is_kept():
    pixels = noise(24, 40, 4)
    infrared = tiff(pixels, photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(through(infrared, []), pixels[..., :3])
    assert_array_equal(through(encoded(pixels, "TIFF"), [T.Decode(channels=4)]), pixels)


def test_a_tiffs_pages_are_not_dropped_unasked():
    stack = tiff(SMALL_IDS, SMALL_IDS[::2, ::2], SMALL_IDS + 1)
    for load in (through, ids_of):
        with pytest.raises(fl.SampleError, match=r"pages of one size.*partial_tiffs=True"):
            load(stack, [])
    assert_array_equal(ids_of(stack, [T.Decode(partial_tiffs=True)]), SMALL_IDS)
    assert_array_equal(through(tiff(PHOTO, PHOTO[::2, ::2], photometric="rgb"), []), PHOTO)


@pytest.mark.parametrize("orientation", [1, 3])
@pytest.mark.parametrize(("name", "flags"), [(b"iTXt", b"\1\0\0\0"), (b"zTXt", b"\0")])
def test_large_metadata_does_not_spoil_a_png(name, flags, orientation):
    large = zlib.compress(b" " * 3_000_000 + b'tiff:Orientation="%d"' % orientation)
    notes = [(name, keyword + b"\0" + flags + large) for keyword in (b"XML:com.adobe.xmp", b"Note")]
    data = png(PHOTO, 2, 8, (b"iCCP", b"profile\0\0" + large), *notes)
    assert_array_equal(through(data, []), PHOTO if orientation == 1 else PHOTO[::-1, ::-1])


def with_plugin(kind, **options):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    else:
        pytest.importorskip("pillow_jxl")
    return encoded(photo(64, 96), kind, **options)


@pytest.mark.parametrize("kind", ["HEIF", "JXL"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_heif_and_jpeg_xl_equal_pillow(kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    data = with_plugin(kind, exif=exif.tobytes())
    got = through(data, [])
    assert_array_equal(got, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    upright = np.rot90(photo(64, 96), 0 if orientation == 1 else -1)
    assert np.abs(got.astype(int) - upright).mean() < 12  # both formats are lossy here


@pytest.mark.parametrize("kind", ["HEIF", "JXL"])
@pytest.mark.parametrize("lenient", [False, True])
def test_cut_heif_and_jpeg_xl_are_errors(kind, lenient, monkeypatch):
    data = with_plugin(kind)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    assert_array_equal(through(data, []), opened(data))
    for end in (14, 40, len(data) // 2, len(data) - 20):
        with pytest.raises(fl.SampleError):
            through(data[:end], [])


def test_plugins_are_found_unasked_and_named_when_absent(tmp_path):
    for kind in ("HEIF", "JXL"):
        (tmp_path / kind).write_bytes(with_plugin(kind))
    program = """
import pathlib, sys
from feedline.codecs.pillow import decode_image
from feedline.errors import BadSample
for kind in ("heif", "jxl"):
    data = pathlib.Path(kind.upper()).read_bytes()
    sys.modules[f"pillow_{kind}"] = None
    try:
        decode_image(data)
    except BadSample as error:
        print(f"pip install 'feedline[{kind}]'" in str(error))
    del sys.modules[f"pillow_{kind}"]
    print(decode_image(data)[0].shape)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["True", "(64, 96, 3)"] * 2


@pytest.mark.parametrize(
    "options", [{"imagej": True, "truncate": True}, {"volumetric": True, "tile": (16, 16)}]
)
def test_a_stack_that_is_stored_as_one_page_is_refused(tmp_path, options):
    tifffile, slices = pytest.importorskip("tifffile"), noise(6 * 16, 16, 0).reshape(6, 16, 16)
    tifffile.imwrite(tmp_path / "stack.tif", slices, **options)
    with pytest.raises(fl.SampleError, match=r"several pages.*partial_tiffs"):
        batch_of(fl.open([tmp_path / "stack.tif"]))
    tifffile.imwrite(tmp_path / "slice.tif", slices[:1], **options)
    assert_array_equal(batch_of(fl.open([tmp_path / "slice.tif"]))["image"][0, 0], slices[0])
