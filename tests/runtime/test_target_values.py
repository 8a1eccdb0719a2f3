"""A target of values, such as depth, keeps its units, and is never blended."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.datasets.packing import pack
from tests.support.commands import run
from tests.support.deep import deep_photo, npy, png16, tiff
from tests.support.images import encoded, noise, photo
from tests.support.shards import write

HALF = T.Normalize([0.5], [0.5])
IMAGE = encoded(photo(30, 41))
MILLIMETRES = deep_photo(30, 41, 1) * (noise(30, 41, 1) > 80)  # 0 where nothing was measured
METRES = np.where(MILLIMETRES, MILLIMETRES / 1000, np.nan).astype(np.float32)


def targets(files, steps, images=None, **options):
    dataset = fl.open(images or [IMAGE] * len(files), target=files)
    (batch,) = fl.Loader(dataset, steps, len(files), **{"layout": "HWC"} | options)
    return batch["target"]


@pytest.mark.parametrize("dtype", [None, "float16", "uint8"])
def test_values_come_as_stored_whatever_the_image_becomes(dtype):
    files = [png16(MILLIMETRES), tiff(MILLIMETRES), npy(MILLIMETRES[..., 0])]
    files += [tiff(METRES), tiff(np.float64(METRES)), npy(METRES.transpose(2, 0, 1))]
    files += [npy(np.asfortranarray(METRES.astype(">f8"))), encoded(METRES[..., 0], "PPM")]
    steps = [T.Decode(white=9, background=255), T.ColorJitter(0.5), HALF]
    wanted = np.float32([MILLIMETRES] * 3 + [METRES] * 5)
    assert_array_equal(targets(files, steps, dtype=dtype), wanted, strict=True)


GEOMETRY = {
    "resized": [T.RandomResizedCrop((45, 19), interpolation="bicubic"), T.RandomHorizontalFlip()],
    "padded": [T.RandomCrop(40, 9, fill=3, mask_fill=-1), T.Resize(25)],
    "warped": [T.RandomRotation(30, "bilinear", mask_fill=-1), T.Pad(2, padding_mode="reflect")],
    "as TensorFlow": [T.LegacyResize((17, 50))],
    "cached": [T.CachePixels(0.01), T.Resize(20), T.RandomAffine(20, mask_fill=-1)],
    "mixed": [T.RandomCrop(20), T.CutMix(), T.Pad(3, mask_fill=-1)],
    "padded batch": [T.RandomRotation(40, expand=True, mask_fill=-1), T.PadBatch(8, mask_fill=-1)],
}


@pytest.mark.parametrize("fill", [None, -7])
@pytest.mark.parametrize("name", GEOMETRY)
def test_each_value_is_the_one_that_a_mask_would_pick(name, fill):
    places = np.arange(METRES.size, dtype=np.uint16).reshape(METRES.shape)
    dataset = fl.open([IMAGE] * 4, mask=[png16(places)] * 4, target=[npy(METRES)] * 4)
    steps = [T.Decode(check_masks=False, target_fill=fill), *GEOMETRY[name], HALF]
    table = np.append(METRES, np.float32(np.nan if fill is None else fill))
    for batch in fl.Loader(dataset, steps, 4, epochs=2):
        assert_array_equal(batch["target"][:, 0], table[batch["mask"]], strict=True)


def test_several_channels_and_larger_targets():
    normals = np.random.default_rng(0).normal(size=(60, 82, 3)).astype(np.float32)
    steps = [T.Decode(target_values=True), T.CenterCrop((10, 11))]
    made = targets([npy(normals), tiff(normals)], steps)
    assert_array_equal(made, [normals[20:40, 30:52]] * 2)


def test_a_deep_target_beside_a_like_image_is_a_picture():
    grey, colour = MILLIMETRES, deep_photo(30, 41)
    made = targets([png16(grey)], [T.Decode(channels=1), HALF], [tiff(grey)])
    assert_allclose(made[0], grey / 32767.5 - 1, atol=1e-6)
    for cache in ([], T.CachePixels(0.01)):
        made = targets([png16(colour)], [cache, T.ColorJitter(0.5), HALF])
        assert_allclose(made[0], colour / 32767.5 - 1, atol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
def test_a_mixture_of_measurements_and_pictures_is_refused(order):
    files = [encoded(noise(30, 41, 1)[..., 0], "PNG"), png16(MILLIMETRES)][::order]
    with pytest.raises(fl.DataError, match=r"looks like a picture.*target_values=True"):
        targets(files, [HALF])


def test_decode_overrides_what_the_files_suggest():
    made = targets([png16(MILLIMETRES)], T.Decode(channels=1, target_values=False))
    assert_array_equal(made[0], MILLIMETRES >> 8)
    levels = noise(30, 41, 1)
    files = [encoded(levels[..., 0], kind) for kind in ("PNG", "BMP")] + [levels]
    made = targets(files, [T.Decode(target_values=True), HALF])
    assert_array_equal(made, np.float32([levels] * 3), strict=True)


def test_blending_samples_is_refused():
    with pytest.raises(fl.ConfigError, match="would blend targets"):
        targets([npy(METRES)] * 2, T.MixUp())


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (npy(np.full((30, 41), Trap())), "not of numbers"),
        (npy(METRES)[:-1], "damaged or cut"),
        (npy(METRES)[:20], "damaged or cut"),
        (npy(METRES).replace(b"(30, 41, 1), }     ", b"(9999999, 999999),}"), "damaged or cut"),
        (npy(METRES.ravel()), "its shape"),
        (npy(np.zeros((30, 41, 5))), "over 4 channels"),
        (npy(METRES[1:]), "41x29"),
    ],
    ids=range(7),
)
def test_a_bad_array_is_a_bad_sample(data, words):
    with pytest.raises(fl.SampleError, match=f"its target.*{words}"):
        targets([npy(METRES), data], None)


def test_a_target_turns_with_a_photo_that_it_fits_as_stored():
    exif = Image.Exif()
    exif[274] = 6
    made = targets([npy(METRES)], None, [encoded(photo(30, 41), exif=exif)])
    assert_array_equal(made[0], np.rot90(METRES, -1))


@pytest.mark.parametrize(
    "names", [{"image": "rgb", "target": "depth"}, {"image": "rgb/*", "target": "depth/*.npy"}]
)
def test_arrays_are_found_in_folders_and_tables(tmp_path, names):
    for i in range(2):
        write(tmp_path / f"rgb/{i}.jpg", IMAGE)
        write(tmp_path / f"depth/{i}.npy", npy(METRES + i))
    write(tmp_path / "rgb/mean.npy", npy(METRES))  # It is no image.
    write(tmp_path / "all.csv", b"image,depth\nrgb/0.jpg,depth/0.npy\nrgb/1.jpg,depth/1.npy\n")
    for dataset in (fl.open(tmp_path, **names), fl.open(tmp_path / "all.csv", target="depth")):
        (batch,) = fl.Loader(dataset, HALF, 2, layout="HWC")
        assert_array_equal(batch["target"], [METRES, METRES + 1])


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_packed_shards_keep_values(tmp_path, format):
    files = [npy(METRES), tiff(np.float64(METRES))]
    pack(fl.open([IMAGE] * 2, target=files), tmp_path / "out", format)
    (batch,) = fl.Loader(fl.open(tmp_path / "out", target=True), HALF, 2, layout="HWC")
    assert_array_equal(batch["target"], [METRES] * 2)


def test_check_reads_values_and_finds_a_cut_array(tmp_path):
    for name, data in ("a", npy(METRES)), ("b", npy(METRES)[:-9]):
        write(tmp_path / f"rgb/{name}.jpg", IMAGE)
        write(tmp_path / f"depth/{name}.npy", data)
    (split,) = run("check", tmp_path, "--image", "rgb", "--target", "depth", "--json").json[
        "splits"
    ]
    assert [item["keys"] for item in split["damaged"]] == [[str(tmp_path / "rgb/b.jpg")]]
