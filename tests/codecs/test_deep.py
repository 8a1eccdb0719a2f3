"""Files of more than 8 bits decode to their own values."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.deep import deep_photo, png16, tiff
from tests.support.images import encoded, photo
from tests.support.loading import through

UNIT = T.ToDtype("float32", scale=True)
ROUNDING = 3e-7  # of float32, which is a fiftieth of a 16-bit level


def netpbm(values, largest=65535):
    height, width, channels = values.shape
    header = b"P%d %d %d %d\n" % (5 if channels == 1 else 6, width, height, largest)
    return header + values.astype(">u2").tobytes()


WRITERS = {
    "PNG": png16,
    "PNG through Pillow": lambda values: png16(values, (b"tEXt", b"exif\0")),
    "TIFF": tiff,
    "TIFF in strips": lambda values: tiff(values, rowsperstrip=5),
    "tiled TIFF": lambda values: tiff(values, tile=(16, 48)),
    "big-endian TIFF": lambda values: tiff(values, byteorder=">"),
    "deflated TIFF": lambda values: tiff(values, compression="zlib", predictor=True),
    "planar TIFF": lambda values: tiff(values, planar=True),
    "float32 TIFF": lambda values: tiff(np.float32(values / 65535)),
    "float64 TIFF": lambda values: tiff(values / 65535),
}


def converted(values, channels):
    colour = values[..., :3] if values.shape[2] > 2 else values[..., [0, 0, 0]]
    alpha = values[..., -1:] if values.shape[2] in (2, 4) else np.ones_like(values[..., :1])
    luma = (colour * [0.299, 0.587, 0.114]).sum(2, keepdims=True)
    return {1: luma, 3: colour, 4: np.dstack([colour, alpha])}[channels]


@pytest.mark.simd
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("writer", WRITERS)
def test_floats_have_every_stored_bit(writer, channels):
    stored = [deep_photo(23, 41, count, count) for count in (1, 2, 3, 4)]
    steps = [T.Decode(channels=channels), T.CenterCrop((19, 35)), UNIT]
    (batch,) = fl.Loader(fl.open([*map(WRITERS[writer], stored)]), steps, 4, layout="HWC")
    for made, values in zip(batch["image"], stored, strict=True):
        assert_allclose(made, converted(values / 65535, channels)[2:21, 3:38], atol=ROUNDING)


@pytest.mark.parametrize("writer", WRITERS)
def test_bytes_are_the_high_ones(writer):
    values = deep_photo(23, 41)
    assert_array_equal(through(WRITERS[writer](values), None), values >> 8)


@pytest.mark.parametrize("save", [png16, tiff])
def test_deep_false_keeps_only_the_high_byte(save):
    values = deep_photo(9, 14)
    made = through(save(values), [T.Decode(deep=False), T.ToDtype("float32")])
    assert_array_equal(made, values >> 8)


def test_the_loaders_dtype_counts_as_giving_floats():
    values, shallow = deep_photo(9, 14), photo(9, 14)
    dataset = fl.open([png16(values), encoded(shallow, "PNG")])
    for steps in (None, T.CenterCrop((9, 14))):  # The first has no shape until rows are planned.
        (batch,) = fl.Loader(dataset, steps, 2, dtype="float32", layout="HWC")
        assert_allclose(batch["image"], [values / 257, shallow], atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("largest", [65535, 1023])
def test_netpbm_is_scaled_by_its_stated_largest(channels, largest):
    values = deep_photo(9, 14, channels) & largest
    made = through(netpbm(values, largest), [T.Decode(channels=channels), UNIT])
    assert_allclose(made, values / largest, atol=ROUNDING)


def test_signed_values_start_from_their_lowest():
    values = deep_photo(9, 14, 1).view(np.int16)
    made = through(tiff(values), [T.Decode(channels=1), UNIT])
    assert_allclose(made, (values + 32768.0) / 65535, atol=ROUNDING)


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_deep_files_are_turned_upright(orientation):
    values, exif = deep_photo(9, 14), Image.Exif()
    exif[274] = orientation
    wanted = through(encoded(np.uint8(values >> 8), "PNG", exif=exif), None)
    tag = {"extratags": [(274, "H", 1, orientation)]}
    files = png16(values, (b"eXIf", exif.tobytes()[6:])), tiff(values, **tag)
    for data in (*files, tiff(values / 65535, **tag)):
        assert_array_equal(np.rint(through(data, UNIT) * 65535) // 256, wanted)


@pytest.mark.parametrize("save", [png16, tiff, lambda values: tiff(np.float32(values))])
def test_white_sets_the_scale_for_floats_and_for_bytes(save):
    values = deep_photo(9, 14) >> 4
    made = through(save(values), [T.Decode(white=4095), UNIT])
    assert_allclose(made, values / 4095, atol=ROUNDING)
    assert_array_equal(through(save(values), T.Decode(white=4095)), values >> 4)


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint32"])
def test_whole_levels_in_a_wide_type_are_an_8_bit_image(dtype):
    levels = photo(9, 14)[..., :1]
    assert_array_equal(through(tiff(levels.astype(dtype)), T.Decode(channels=1)), levels)
    made = through(tiff(levels.astype(dtype)), [T.Decode(channels=1), UNIT])
    assert_allclose(made, levels / 255, atol=ROUNDING)


@pytest.mark.parametrize(
    ("value", "words"),
    [(3.5, r"no known scale.*white="), (-1, "no known scale"), (np.nan, "NaN"), (np.inf, "inf")],
)
def test_floats_that_are_no_image_are_refused(value, words):
    values = np.float32(deep_photo(9, 14, 1) / 65535)
    values[3, 4] = value
    with pytest.raises(fl.SampleError, match=words):
        through(tiff(values), UNIT)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_cut_file_is_a_bad_sample(writer):
    data = WRITERS[writer](deep_photo(23, 41))
    with pytest.raises(fl.SampleError):
        through(data[: len(data) // 2], UNIT)


def test_float_colour_without_tifffile_names_the_extra(monkeypatch):
    data = tiff(deep_photo(9, 14) / 65535)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(fl.SampleError, match=r"feedline\[tiff\]"):
        through(data, UNIT)


@pytest.mark.parametrize("options", [{"white": 0}, {"white": -1}, {"white": 9, "deep": False}])
def test_bad_options_are_refused(options):
    with pytest.raises(fl.ConfigError, match="white"):
        T.Decode(**options)
