"""Damaged JPEG files and indexes, and what must hold for them."""

import re
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image

from feedline.codecs import pillow
from tests.support.images import encoded, noise, photo
from tests.support.jpeg import NeedsPillow, cropped, random_window, resampled, with_segment


def seed_files():
    exif = Image.Exif()
    exif.update({0x010F: "A maker of cameras", 0x0112: 6})
    xmp = b'<x tiff:Orientation="3"/>'
    resource = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0\0\0\0\3abc\0" * 2
    files = []
    for progressive in (False, True):
        save = partial(encoded, progressive=progressive)
        files += [
            save(photo(96, 150), quality=96, subsampling=0, optimize=True),
            save(photo(120, 170), quality=85, subsampling=2, restart_marker_blocks=5),
            resampled(save(photo(90, 130), quality=90, subsampling=1), 0x12, 90, 130),
            save(photo(100, 140)[..., 0], quality=92, restart_marker_rows=4),
            save(photo(17, 30), exif=exif, icc_profile=b"a profile"),
            with_segment(save(photo(9, 4), quality=5, xmp=xmp), 0xED, resource),
            save(Image.frombytes("CMYK", (20, 20), noise(20, 20, 4))),
        ]
    return files


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        markers = [found.start() for found in re.finditer(rb"\xff[\xc0-\xfe]", data)]
        at, kind = int(rng.integers(len(data))), rng.integers(12)
        if markers and rng.random() < 0.5:  # headers are few bytes, but most of the logic
            at = min(int(rng.choice(markers) + rng.geometric(0.07)) - 1, len(data) - 1)
        if kind < 5:
            data[at] ^= 1 << rng.integers(8)
        elif kind < 8:
            data[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.integers(256)])
        elif kind == 8:
            data[at:at] = rng.choice([b"\xff", b"\xff\xd0", b"\xff\xd9", rng.bytes(3)])
        elif kind == 9:
            del data[at + 1 : at + 1 + rng.geometric(0.1)]
        elif kind == 10:
            source = rng.integers(len(data))
            data[at:at] = data[source : source + rng.geometric(0.02)]
        else:
            data[at + 1 :] = b"\xff\xd9" * int(rng.integers(2))
    return bytes(data)


def check_file(decoder, rng, data):
    """Each epoch and window refuses the file, or each equals Pillow. Returns which."""
    outcomes, draft = [], (3, 3) if rng.random() < 0.1 else (0, 0)
    for _ in range(2):
        try:
            pixels = decoder.decode(data, partial(_some_window, rng), draft=draft)
            outcomes.append((pixels, decoder.job["window"][0].tolist()))
        except NeedsPillow:
            pass
    assert len(outcomes) != 1, "the outcome depends on the window or the epoch"
    if outcomes:
        with warnings.catch_warnings(action="ignore"):
            want, orientation = pillow.decode_image(data, draft=draft)
        assert decoder.job["orientation"][0] == orientation
        for pixels, window in outcomes:
            assert_array_equal(pixels, cropped(want, window))
    return bool(outcomes)


def _some_window(rng, width, height):
    return (0, 0, width, height) if rng.random() < 0.5 else random_window(rng, width, height)


def try_wrong_index(decoder, rng, data, index):
    """The store's checksums keep such an index from us, but it must still do no harm to memory."""
    words = np.frombuffer(index, np.uint8).copy()
    places = rng.integers(8, len(words), rng.geometric(0.2))
    words[places] ^= rng.integers(1, 256, len(places), np.uint8)
    if rng.random() < 0.5:  # reordered entries keep the totals that reading checks
        words = np.frombuffer(index, np.uint8).copy()
        rng.shuffle(words[8 : len(words) & -8].view(np.int64))
    decoder.plant_index(data, words[: rng.choice([len(words)] * 9 + [rng.integers(1, len(words))])])
    with suppress(NeedsPillow):
        decoder.decode(data, partial(_some_window, rng))
