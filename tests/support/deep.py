"""Files of more than 8 bits, made by code."""

import io
import struct
import zlib

import numpy as np
import pytest

from tests.support.images import noise, photo
from tests.support.png import assemble

_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def deep_photo(height, width, channels=3, seed=0):
    """uint16 [H, W, C], with noise in the low byte."""
    high = np.dstack([photo(height, width, seed), photo(height, width, seed + 7)])[..., :channels]
    return high.astype(np.uint16) << 8 | noise(height, width, channels, seed + 3)


def png16(values, *chunks):
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return assemble([(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")])


def tiff(values, planar=False, **options):
    tifffile, stream, channels = pytest.importorskip("tifffile"), io.BytesIO(), values.shape[2]
    options["photometric"] = "rgb" if channels > 2 else "minisblack"
    if channels > 1:
        options["planarconfig"] = "separate" if planar else "contig"
        options["extrasamples"] = ["unassalpha"] * (channels % 2 == 0)
    stored = values[..., 0] if channels == 1 else values.transpose(2, 0, 1) if planar else values
    tifffile.imwrite(stream, stored, **options)
    return stream.getvalue()


def npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()
