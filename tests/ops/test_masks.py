import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise, photo
from tests.support.masks import batch_of, regions, write_pairs

IDS = regions(40, 150)
COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (0, 0, 128), (0, 0, 129)], np.uint8)
BY_COLOUR = {tuple(colour): i for i, colour in enumerate(COLOURS.tolist())}
KINDS = ["PNG", "TIFF"]  # our decoder, and Pillow


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(COLOURS.tobytes())
    return image


def masks_of(dataset, steps=()):
    return batch_of(dataset, steps)["mask"]


@pytest.mark.parametrize("kind", KINDS)
def test_masks_give_the_same_ids_however_they_were_saved(tmp_path, kind):
    opaque = np.full_like(IDS, 255)
    forms = [IDS, with_palette(IDS), np.dstack([IDS] * 3), np.dstack([IDS] * 3 + [opaque])]
    forms += [np.dstack([IDS, opaque]), IDS.astype(np.uint16)]
    assert_array_equal(masks_of(write_pairs(tmp_path, forms, kind)), [IDS] * len(forms))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ids", [[4, 3, 255, 0, 1], [4, 300, 255, 0, 65535]])
def test_tables_map_values(tmp_path, kind, ids):
    forms = [IDS, with_palette(IDS), np.dstack([IDS] * 3), IDS.astype(np.uint16) * 1000]
    table = dict(enumerate(ids)) | {1000 * key: value for key, value in enumerate(ids)}
    got = masks_of(write_pairs(tmp_path, forms, kind).map_masks(table))
    assert_array_equal(got, [np.take(ids, IDS)] * len(forms))


@pytest.mark.parametrize("kind", KINDS)
def test_tables_map_colours(tmp_path, kind):
    forms = [COLOURS[IDS], with_palette(IDS), np.dstack([COLOURS[IDS], noise(40, 150, 0)])]
    assert_array_equal(masks_of(write_pairs(tmp_path, forms, kind).map_masks(BY_COLOUR)), [IDS] * 3)


def test_tables_apply_to_arrays_and_only_to_their_rows():
    plain = fl.open([photo(40, 150)], mask=[IDS])
    painted = fl.open([photo(40, 150)], mask=[COLOURS[IDS]]).map_masks(BY_COLOUR)
    got = masks_of(plain + painted + plain.map_masks({1: 7}, default=9))
    assert_array_equal(got, [IDS, IDS, np.where(IDS == 1, 7, 9)])


@pytest.mark.parametrize("kind", KINDS)
def test_bad_masks_are_named_whichever_crop_is_drawn(tmp_path, kind):
    stray = IDS.copy()
    stray[-1, -1] = 77
    speck = np.dstack([IDS] * 3)
    speck[-1, -1] = 1, 2, 3
    pairs = write_pairs(tmp_path, [stray, speck], kind)
    table = dict(enumerate(range(5)))
    for dataset, words in [
        (pairs[[0]].map_masks(table), r"000.*values \[77\]"),
        (pairs[[1]], r"001.*colours, such as \(1, 2, 3\).*map_masks"),
        (pairs[[1]].map_masks(table), r"001.*colours, such as \(1, 2, 3\)"),
        (pairs[[1]].map_masks({(i, i, i): i for i in range(5)}), r"001.*colours \[\(1, 2, 3\)\]"),
    ]:
        with pytest.raises(fl.SampleError, match=words):
            masks_of(dataset, [T.CenterCrop(8)])


def test_a_mask_of_another_size_is_named(tmp_path):
    pairs = write_pairs(tmp_path, [IDS])
    (tmp_path / "masks" / "000.png").write_bytes(encoded(IDS[1:], "PNG"))
    with pytest.raises(fl.SampleError, match=r"000.png.*150x40.*150x39"):
        masks_of(pairs)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mapped_mask_turns_with_its_image(tmp_path, orientation):
    pairs, exif = write_pairs(tmp_path, [COLOURS[IDS]]), Image.Exif()
    exif[0x112] = orientation
    (path := tmp_path / "images" / "000.png").write_bytes(encoded(IDS, "PNG", exif=exif))
    assert_array_equal(
        masks_of(pairs.map_masks(BY_COLOUR))[0], ImageOps.exif_transpose(Image.open(path))
    )
    with pytest.raises(fl.SampleError, match=r"colours \[\(0, 0, 128\), \(0, 0, 129\)\]"):
        masks_of(pairs.map_masks(dict([*BY_COLOUR.items()][:3])))
