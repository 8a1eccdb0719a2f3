import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

import feedline as fl
from feedline.diagnostics.check import Report
from feedline.diagnostics.statistics import statistics
from feedline.diagnostics.survey import Survey
from tests.support.commands import run
from tests.support.images import encoded, noise, photo, write_photos


def turned(pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(pixels, exif=exif)


@pytest.mark.simd
@pytest.mark.parametrize("threads", [1, 3])
def test_statistics_equal_pillows(tmp_path, threads):
    paths = write_photos(tmp_path, count=11)
    paths[0].write_bytes(encoded(noise(33, 65, 0), "PNG"))
    paths[1].write_bytes(encoded(photo(31, 47), "BMP"))
    paths[2].write_bytes(turned(photo(40, 97), 6))
    paths[3].write_bytes(encoded(np.full((2, 300, 3), 255, np.uint8), "PNG"))
    paths[4].write_bytes(encoded(noise(1500, 2200) // 64 * 70))  # outgrows the scratch memory
    paths.pop().write_bytes(b"junk")
    images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    values = np.concatenate([np.reshape(image, (-1, 3)) for image in images]) / 255
    found = statistics(Survey(fl.open(tmp_path), threads=threads, mean_size=(20, 30)))
    assert (found.samples, found.pixels) == (10, len(values))
    assert_allclose([found.mean, found.std], [values.mean(0), values.std(0)], rtol=1e-9)
    small = [image.resize((30, image.height), 2).resize((30, 20), 2) for image in images]
    assert_allclose(found.mean_image, np.mean(small, 0)[..., ::-1], rtol=1e-6)
    assert [row["samples"] for row in found.classes] == [4, 4, 2]


def test_a_very_long_row_does_not_overflow():
    found = statistics(
        Survey(fl.open(np.full((1, 2, 600_000, 3), 255, np.uint8)), mean_size=(0, 0))
    )
    assert (found.mean, found.std) == ([1, 1, 1], [0, 0, 0])


@pytest.mark.simd
def test_many_bright_images_do_not_overflow():
    images = [np.full((9000, 3, 3), 255, np.uint8), *np.full((1200, 3, 3, 3), 255, np.uint8)]
    found = statistics(Survey(fl.open(images), threads=1, mean_size=(2, 35)))
    assert (found.mean, found.std) == ([1, 1, 1], [0, 0, 0]) and (found.mean_image == 255).all()


def test_the_mean_image_suits_the_food_recipe(tmp_path):
    colour = np.full((400, 400, 3), (200, 100, 30), np.uint8)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.png").write_bytes(encoded(colour, "PNG"))
    outcome = run("stats", tmp_path / "data", "-o", tmp_path / "mean.npy")
    assert outcome.exit_code == 0 and "mean = [0.7843, 0.3922, 0.1176]" in outcome.stdout
    steps = fl.recipes.food(train=False, mean=tmp_path / "mean.npy")
    (batch,) = fl.Loader(fl.open(tmp_path / "data"), steps, 1)
    assert_allclose(batch["image"], 0, atol=1e-3)
    assert run("stats", tmp_path / "data", "--json").json["std"] == [0, 0, 0]


def test_mask_values_are_counted_after_their_table():
    masks = [noise(37, 45, 0, seed=i) // 64 for i in range(5)]
    files = [encoded(mask, "PNG" if i else "TIFF") for i, mask in enumerate(masks)]
    images = [encoded(photo(37, 45, i)) for i in range(4)] + [encoded(photo(20, 20))]
    data = fl.open(images, mask=files).map_masks([0, 1, 1, 300], classes=["road", "car"])
    facts = Report(("data", Survey(data))).as_json()["splits"][0]
    counts = np.bincount(np.ravel(masks[:4]))
    assert [(row["value"], row["name"], row["pixels"]) for row in facts["mask_values"]] == [
        (0, "road", counts[0]),
        (1, "car", counts[1] + counts[2]),
        (300, None, counts[3]),
    ]
    assert "but its mask is 45x37" in facts["damaged"][0]["remark"]
    assert facts["slow_path_reasons"] == {"its mask: TIFF has no fast decoder": 1}


def test_it_fails_the_samples_that_the_loader_fails():
    whole = [encoded(photo(90, 120), kind, progressive=p) for kind, p in (("JPEG", 0), ("JPEG", 1))]
    whole.append(encoded(photo(90, 120), "PNG"))
    files = [file[: len(file) * tenths // 10] for file in whole for tenths in range(11)]
    files += [file[:-900] + bytes(800) + file[-100:] for file in whole]
    loader = fl.Loader(fl.open(files), [], 1, on_error="skip", max_error_share=1)
    list(loader)
    assert Survey(fl.open(files)).failures == {e.index: e.cause for e in loader.errors}
    assert len(loader.errors) >= 30


def test_classes_of_samples_that_have_several(tmp_path):
    paths = write_photos(tmp_path, count=3)
    data = fl.open({"image": list(map(str, paths)), "label": [["a", "b"], ["b"], ["b", "c"]]})
    assert Survey(data).class_counts() == [("a", 1), ("b", 3), ("c", 1)]


@pytest.mark.parametrize(
    ("labels", "counts", "unlabelled"),
    [
        ([5, 10**12, -1], [("5", 1), (str(10**12), 1)], 1),
        ([[1, -1], [-1, -1], [1, -1]], [("0", 2), ("1", 0)], 0),
        ([[1, 0], [0, 1], [30, 2]], [], 0),
        ([0.5, 1.0, 2.5], [], 0),
    ],
)
def test_labels_of_other_kinds(labels, counts, unlabelled):
    survey = Survey(fl.open([noise(4, 4)] * 3, label=np.array(labels)))
    assert (survey.class_counts(), survey.unlabelled) == (counts, unlabelled)


def test_mask_values_that_one_split_lacks():
    def split(name, *values):
        mask = np.resize(np.uint8(values), (4, 4))
        return name, Survey(fl.open([noise(4, 4, seed=len(values))], mask=[mask]))

    (found,) = Report(split("a", 0, 7, 255), split("b", 0)).as_json()["differing_classes"]
    assert found["remark"] == "mask value 7 is only in a"


def test_memory_grows_by_under_200_bytes_a_sample():
    def peak(count):
        data = fl.open(np.repeat(noise(count // 2, 4).reshape(-1, 2, 2, 3), 2, axis=0))
        tracemalloc.start()
        report = Report(("data", Survey(data, threads=1, mean_size=(0, 0))))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found = {f.kind: len(f) for f in report.splits[0].findings if len(f)}
        assert found == {"duplicates": count // 2}
        return most

    peak(2)
    assert peak(30_000) - peak(10_000) < 200 * 20_000
