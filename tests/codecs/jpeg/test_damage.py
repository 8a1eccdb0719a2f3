import numpy as np
import pytest
from numpy.testing import assert_array_equal

from feedline.codecs import reasons
from tests.support.images import encoded, noise, photo
from tests.support.jpeg import Decoder, NeedsPillow, resampled, with_pillow, with_segment
from tests.support.jpeg_fuzz import check_file, mutated, seed_files, try_wrong_index

pytestmark = pytest.mark.simd


def reason_for(data, **options):
    with pytest.raises(NeedsPillow) as refusal:
        Decoder(guard=True).decode(data, (0, 0, 1, 1), **options)
    assert reasons.JPEG_WORDS[refusal.value.reason]
    return refusal.value.reason


@pytest.mark.parametrize("progressive", [False, True])
def test_every_cut_file_is_refused(progressive):
    data, decoder = encoded(photo(24, 40), progressive=progressive), Decoder(guard=True)
    for end in range(len(data)):
        with pytest.raises(NeedsPillow):
            decoder.decode(data[:end], (0, 0, 1, 1))


def test_reasons():
    data, progressive = encoded(photo(64, 64)), encoded(photo(64, 64), progressive=True)
    assert reason_for(encoded(photo(8, 8), "PNG")) == reasons.JPEG_BAD_START
    assert reason_for(data[:-2]) == reasons.JPEG_CUT
    assert reason_for(data[:-200] + b"\xff\xd9") == reasons.JPEG_BAD_SCAN
    assert reason_for(data.replace(b"\xff\xc0", b"\xff\xc9")) == reasons.JPEG_CODING
    assert reason_for(resampled(data, 0x31, 64, 64)) == reasons.JPEG_SAMPLING
    assert reason_for(resampled(data, 0x22, 64, 0)) == reasons.JPEG_BAD_HEADER
    assert reason_for(resampled(data, 0x22, 60000, 60000)) == reasons.JPEG_TOO_LARGE
    assert reason_for(resampled(data, 0x22, 16000, 16000)) == reasons.JPEG_CUT
    assert reason_for(with_segment(data, 0xE1, b"Exif\0\0nonsense")) == reasons.JPEG_BAD_METADATA
    assert (
        reason_for(progressive[: progressive.rindex(b"\xff\xda")] + b"\xff\xd9")
        == reasons.JPEG_INCOMPLETE
    )
    assert reason_for(data, channels=0) == reasons.JPEG_MASK


@pytest.mark.parametrize("progressive", [False, True])
def test_overflow_outside_the_window_is_found(progressive):
    pixels = np.full((200, 200), 128, np.uint8)
    pixels[-8:, -8:] = noise(8, 8, 0)
    data = encoded(pixels, quality=100, progressive=progressive)
    assert reason_for(data.replace(b"\1" * 64, b"\x10" * 64)) == reasons.JPEG_OVERFLOW


@pytest.mark.parametrize("number", range(len(seed_files())))
def test_mutated_files_equal_pillow_or_are_left_to_it(number):
    data, rng = seed_files()[number], np.random.default_rng(number)
    decoder = Decoder(indexed=True, guard=True)
    assert check_file(decoder, rng, data)
    taken = [check_file(decoder, rng, mutated(rng, data)) for _ in range(250)]
    assert any(taken) and not all(taken)


@pytest.mark.parametrize("number", [0, 1, 2, 3, 7])
def test_wrong_indexes_stay_in_bounds(number):
    data, rng = seed_files()[number], np.random.default_rng(number)
    decoder = Decoder(indexed=True, guard=True)
    decoder.decode(data)
    index = decoder.index_of(data)
    for _ in range(300):
        try_wrong_index(decoder, rng, data, index)
    decoder.plant_index(data, b"version0" + index[8:])
    assert_array_equal(decoder.decode(data), with_pillow(data))
    assert decoder.index_of(data) == index


@pytest.mark.parametrize("progressive", [False, True])
def test_index_is_small_and_is_used(progressive):
    data = encoded(photo(375, 500), quality=96, subsampling=0, progressive=progressive)
    decoder = Decoder(indexed=True)
    decoder.decode(data, (0, 0, 1, 1))
    index = decoder.index_of(data)
    assert 0 < len(index) < 0.03 * len(data)
    # Damage in the last row is noticed only by a pass over the whole file.
    damaged = data[:-40] + b"\xfe" * 38 + data[-2:]
    assert reason_for(damaged) in (reasons.JPEG_BAD_SCAN, reasons.JPEG_OVERFLOW)
    decoder.plant_index(damaged, index)
    assert_array_equal(decoder.decode(damaged, (9, 9, 99, 99)), with_pillow(data)[9:108, 9:108])
