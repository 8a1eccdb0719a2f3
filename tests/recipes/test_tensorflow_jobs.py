"""Each TensorFlow 1 pipeline's whole job, as the manual gives it, and its bad input."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import recipes
from feedline import transforms as T
from feedline.datasets.records.tfrecord_roles import SIDES, SLIM_BOX
from feedline.plan import operations as op
from feedline.transforms.tensorflow.geometry import METHODS
from tests.support.drawn import images_of, pipeline_of, run_keyed
from tests.support.images import encoded, noise, photo, write_photos
from tests.support.shards import jpeg, record, slim_records, write

COLOUR = np.full((40, 50, 3), (10, 100, 200), np.uint8)
DRAWS = 2000


def joined(loader, name):
    return np.concatenate([batch[name] for batch in loader])


def drawn(steps, height=375, width=500):
    pipeline = pipeline_of(steps)
    return [pipeline.draw(0, height, width, key)[1] for key in range(DRAWS)]


def assert_uniform(values, low, high):
    """Kolmogorov and Smirnov's test, at a level of 1 in 10,000."""
    ranks = (np.sort(values) - low) / (high - low)
    assert -1e-6 <= ranks[0] <= ranks[-1] <= 1 + 1e-6
    assert np.abs(ranks - np.linspace(0, 1, len(ranks))).max() < 2.23 / len(ranks) ** 0.5


def assert_share(count, share):
    assert abs(count - DRAWS * share) < 4 * (DRAWS * share * (1 - share)) ** 0.5


def test_caffe_job(tmp_path):
    names = [f"{number}.JPEG" for number in (5, 3, 4, 1, 2)]
    for i, name in enumerate(names):
        write(tmp_path / "val" / name, encoded(photo(60, 80, i), "PNG" if i == 2 else "JPEG"))
    write(tmp_path / "val.txt", [f"{name} {900 - i}\n".encode() for i, name in enumerate(names)])
    data = fl.open(tmp_path / "val.txt", root=tmp_path / "val")
    loader = fl.Loader(data, recipes.caffe("AlexNet"), 2, threads=4)
    assert (len(data), len(loader)) == (5, 3)
    assert [batch["image"].shape for batch in loader] == [(n, 227, 227, 3) for n in (2, 2, 1)]
    assert joined(loader, "label").tolist() == [900, 899, 898, 897, 896]
    paths = fl.open([tmp_path / "val" / name for name in names])
    unlabelled = fl.Loader(paths, recipes.caffe("AlexNet"), recipes.CAFFE_MODELS["NiN"].batch_size)
    assert joined(unlabelled, "index").tolist() == [0, 1, 2, 3, 4]
    assert_array_equal(joined(unlabelled, "image"), joined(loader, "image"))


@pytest.mark.parametrize(
    "steps, shape, pixel",
    [
        (recipes.caffe("resnet152"), (224, 224, 3), (96, -17, -114)),
        (recipes.caffe("VGG16", bgr=False), (224, 224, 3), (-114, -17, 96)),
        (recipes.caffe(recipes.CaffeSpec(40, 30, mean=(1, 2, 3))), (30, 30, 3), (199, 98, 7)),
        (recipes.caffe("NiN", channels=1, mean=4), (224, 224, 1), (80,)),
        (recipes.food(False), (224, 224, 3), (96.937, -15.903, -113.152)),
        (recipes.food(False, bgr=False, size=(8, 9)), (8, 9, 3), (-113.152, -15.903, 96.937)),
        (recipes.cityscapes(True, size=(20, 30)), (20, 30, 3), (10, 100, 200)),
    ],
)
def test_channel_order_and_mean(steps, shape, pixel):
    (batch,) = fl.Loader(fl.open([COLOUR]), steps, 1)
    assert_allclose(batch["image"][0], np.broadcast_to(pixel, shape), atol=1e-3)


def test_the_short_side_is_never_a_pixel_short():
    pipeline = pipeline_of(recipes.caffe("VGG16"))
    for short in range(256, 1025):
        first = pipeline.draw(0, short, 1100)[1].view(op.WINDOWED)[0]
        assert (first["y"]["scaled"], first["x"]["scaled"]) == (256, 1100 * 256 // short)


def test_food_job(tmp_path):
    write_photos(tmp_path / "train", 24)
    val, dev = fl.open(tmp_path / "train").split(1 / 3)
    half = dev.subsample(0.5)
    assert len(val) + len(dev) == 24 and len(val)
    assert np.bincount(half.labels).tolist() == (np.bincount(dev.labels) // 2).tolist()
    with fl.Loader(half, recipes.food(True), 5, shuffle=True, epochs=None) as endless:
        batches = [batch for batch, _ in zip(endless, range(6), strict=False)]
    assert {batch["image"].shape for batch in batches} == {(5, 224, 224, 3)}

    paths = write_photos(tmp_path / "test", 7)
    test = fl.open(tmp_path / "test", label=False)
    loader = fl.Loader(test, recipes.food(False, crops=3), 8 // 3)
    assert [test.key(i) for i in joined(loader, "index")] == list(map(str, paths))
    assert joined(loader, "label").tolist() == [-1] * 7
    crops = joined(loader, "image")
    assert len({crop.tobytes() for crop in crops}) == 21
    assert_array_equal(joined(loader, "image"), crops)


def test_an_images_crops_are_adjacent_and_averaged():
    levels = [np.full((30, 40, 3), level, np.uint8) for level in (10, 20)]
    (batch,) = fl.Loader(fl.open(levels), recipes.food(False, crops=3, mean=0), 2)
    assert_allclose(batch["image"][:, 0, 0, 0], [10, 10, 10, 20, 20, 20], atol=1e-3)
    rows = np.float32([[1, 0], [0.4, 0.6], [0.4, 0.6], [0, 1], [0, 1], [0.3, 0.7]])
    assert_allclose(recipes.average_crops(rows, 3), [[0.6, 0.4], [0.1, 0.9]], atol=1e-6)
    with pytest.raises(fl.ConfigError, match="softmax"):
        recipes.average_crops(rows * 3, 3)
    with pytest.raises(fl.ConfigError, match=r"4 crops.*\(6, 2\)"):
        recipes.average_crops(rows, 4)


@pytest.mark.simd
@pytest.mark.parametrize("form", ["array", ".npy", ".mat"])
def test_a_mean_image_is_bgr_and_never_flipped(tmp_path, form):
    mean = given = np.float32(noise(21, 35)) / 3
    if form == ".npy":
        np.save(given := tmp_path / "mean.npy", mean)
    elif form == ".mat":
        variables = {"mean": mean, "other": 1}
        savemat = pytest.importorskip("scipy.io").savemat
        savemat(given := tmp_path / "mean.mat", variables, do_compression=True)
    photos = [photo(50, 60, seed) for seed in range(4)]
    for train, bgr in (True, True), (False, True), (True, False):
        plain, less = (
            np.stack(images_of(photos, recipes.food(train, size=(21, 35), mean=m, bgr=bgr)))
            for m in (0, given)
        )
        assert_allclose(less, plain - (mean if bgr else mean[..., ::-1]), atol=1e-4)


@pytest.mark.parametrize(
    "mean, words",
    [
        (np.zeros((3, 224, 224)), r"shape is \(3, 224, 224\).*transpose"),
        (np.zeros((256, 256, 3)), r"shape \(256, 256, 3\).*\(224, 224, 3\)"),
        (np.zeros((224, 224)), r"shape is \(224, 224\)"),
        (np.zeros(2), r"shape \(2,\)"),
        (np.array([1, np.nan, 3]), "holds nan"),
        (np.array(["red"]), "array of numbers"),
    ],
)
def test_a_bad_mean_names_its_file_and_values(tmp_path, mean, words):
    np.save(tmp_path / "mean.npy", mean)
    with pytest.raises(fl.ConfigError, match=rf"mean\.npy.*{words}"):
        recipes.food(True, mean=tmp_path / "mean.npy")


@pytest.mark.parametrize("name", ["cut.npy", "cut.mat", "mean.binaryproto", "absent/mean.npy"])
def test_an_unreadable_mean_names_its_file(tmp_path, name):
    write(tmp_path / name.replace("/", ""), b"\x93NUMPY")
    with pytest.raises(fl.ConfigError, match=name):
        T.SubtractMean(tmp_path / name)


def test_a_mean_image_must_fit_each_sample():
    steps = [T.SubtractMean(np.ones((40, 50, 3)))]
    assert_array_equal(images_of([COLOUR], steps)[0], COLOUR - 1)
    with pytest.raises(fl.SampleError, match=r"\(40, 50, 3\).*\(39, 50, 3\)"):
        images_of([COLOUR[1:]], steps)
    with pytest.raises(fl.ConfigError, match=r"\(40, 50, 3\).*\(400, 400, 3\)"):
        fl.Loader(fl.open([COLOUR]), [*recipes.cityscapes(True), *steps], 1)


def test_food_draws():
    plans = np.stack(drawn(recipes.food(True, mean=0)))
    window, contrast = plans[:, 0].view(op.WINDOWED), plans[:, 2].view(op.ADJUSTING)
    x, y = window["x"], window["y"]
    assert (y["scaled"].min(), y["scaled"].max()) == (256, 512)
    assert_uniform(y["scaled"], 256, 512)
    assert_array_equal(x["scaled"], y["scaled"] * 500 // 375)
    assert_uniform((x["first"] + 0.5) / (x["scaled"] - 223), 0, 1)
    assert_share(x["reversed"].sum(), 0.5)
    assert_uniform(contrast["shift"][:, 0], -63, 63)
    assert_uniform(contrast["amounts"][:, 0], 0.5, 1.5)


def test_cityscapes_job(tmp_path):
    ids = noise(6, 12, 0) % 4 * 11
    mask = Image.fromarray(ids.repeat(10, 0).repeat(10, 1))
    mask.putpalette(noise(256, 1).tobytes())
    for i in range(3):
        write(tmp_path / f"{i}.png", encoded(photo(60, 120, i), "PNG"))
        write(tmp_path / f"{i} ids.png", encoded(mask, "PNG"))
    lines = "\n\n".join(f"{i}.png    {i} ids.png" for i in range(3))
    pairs = fl.open(write(tmp_path / "train.txt", lines.encode()))
    batches = list(fl.Loader(pairs, recipes.cityscapes(True), 4, shuffle=True, epochs=2))
    assert [batch["image"].shape for batch in batches] == [(4, 400, 400, 3), (2, 400, 400, 3)]
    assert batches[0]["mask"].shape == (4, 400, 400)
    assert np.unique(batches[0]["mask"]).tolist() == [0, 11, 22, 33]
    for_model = [*recipes.cityscapes(False), T.ReverseChannels(), T.SubtractMean((1, 2, 3))]
    plain, cached, less = (
        joined(fl.Loader(pairs, steps, 1, epochs=2), "image")
        for steps in (for_model[:-2], [*for_model[:-2], T.CachePixels(0.1)], for_model)
    )
    assert_array_equal(cached, plain)
    assert_allclose(less, plain[..., ::-1] - (1, 2, 3), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(13, 17), (150, 190)])
def test_masks_stay_aligned(method, size):
    """Each pixel holds its own column, so the two may differ by under one."""
    ramp = np.tile(np.arange(90, dtype=np.uint8), (70, 1))
    data = fl.open([np.dstack([ramp] * 3)] * 8, mask=[ramp] * 8)
    flip = T.RandomHorizontalFlip()
    steps = [T.DistortedBoxCrop(), flip, T.LegacyResize(size, method), T.RandomCrop(11), flip]
    for batch in run_keyed(data, steps):
        assert np.abs(batch["image"][..., 0] - batch["mask"]).max() < 1


def boxed(features, box, prefix=""):
    return record(features | {prefix + s: float(v) for s, v in zip(SIDES, box, strict=True)})


def test_shufflenet_job(tmp_path):
    """Only the box is white, so a window that covers it has white in it."""
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[80:90, 180:190] = 255
    image, box = encoded(pixels), (0.8, 0.9, 0.9, 0.95)
    for shard in range(2):
        examples = [boxed({"image": image, "label": 2 * shard + i}, box) for i in range(2)]
        write(tmp_path / f"shard-{shard:04}.tfrecords", examples)
    write(tmp_path / "integer_encoding.json", json.dumps({f"n{i}": i for i in range(4)}).encode())
    data = fl.open(tmp_path)
    assert data.classes == ["n0", "n1", "n2", "n3"]
    steps = recipes.shufflenet(True, color_probability=0, max_attempts=1000)
    loader = fl.Loader(data, steps, 12, shuffle=True, epochs=7)
    assert [len(batch["label"]) for batch in loader] == [12, 12, 4]
    images = joined(loader, "image")
    assert images.shape[1:] == (224, 224, 3) and 0 <= images.min() < images.max() <= 1 + 1e-6
    assert (images.max(axis=(1, 2, 3)) > 0.8).all()
    assert len({image.tobytes() for image in images}) > 20
    assert joined(fl.Loader(data, recipes.shufflenet(False), 512), "label").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "before",
    [[], [lambda image: image] * 2, [T.CachePixels(0.1)], [T.RandomVerticalFlip(1), T.Resize(90)]],
    ids=["first", "functions", "cache", "geometry"],
)
def test_boxes_follow_the_image_through_earlier_steps(tmp_path, before):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[70:90, 160:180] = 255
    example = boxed({"image": encoded(pixels, "PNG")}, (0.7, 0.8, 0.9, 0.9))
    data = fl.open(write(tmp_path / "shard-0000.tfrecords", [example] * 8))
    crop = T.DistortedBoxCrop(1, area_range=(0.05, 0.2), max_attempts=5000)
    for batch in fl.Loader(data, [*before, crop], 1, epochs=2):
        assert batch["image"].size < pixels.size / 4
        assert (batch["image"][0, 0] == 255).sum() > 200


def test_shufflenet_draws():
    plans = drawn(recipes.shufflenet(True))
    windows = np.stack([plan[0] for plan in plans]).view(op.WINDOWED)
    assert_share(windows["x"]["mirrored"].sum(), 0.5)
    assert not windows["x"]["reversed"].any()
    areas = windows["x"]["length"] * windows["y"]["length"] / (375 * 500)
    assert areas.min() >= 0.25 and abs(areas.mean() - 0.497) < 0.015
    operations = np.concatenate(plans).view(op.ADJUSTING)
    assert_share((operations["kind"] == op.FLOAT_GREY).sum(), 0.05)
    shifts = operations["shift"][operations["kind"] == op.FLOAT_CLIP, :3]
    assert_share(len(shifts), 0.25)
    to_rgb = [[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]]
    for values, most in zip(np.linalg.solve(to_rgb, shifts.T), (32 / 255, 0.1, 0.1), strict=True):
        assert_uniform(values, -most, most)


def test_shufflenets_slow_colour_draws():
    steps = recipes.shufflenet(True, fast_color=False, grayscale_probability=0)
    changed = np.stack([plan[1:] for plan in drawn(steps) if len(plan) > 2]).view(op.ADJUSTING)
    assert_share(len(changed), 0.25)
    assert (
        changed["kind"] == [op.FLOAT_CONTRAST, op.FLOAT_HUE, op.FLOAT_SATURATION, op.FLOAT_CLIP]
    ).all()
    contrast, hue, saturation, _ = changed["amounts"][..., 0].T
    assert_uniform(changed["shift"][:, 0, 0], -0.15, 0.15)
    assert_uniform((hue + 0.5) % 1, 0.35, 0.65)
    assert_uniform(contrast, 0.8, 1.2)
    assert_uniform(saturation, 0.8, 1.2)


def test_inception_draws():
    plans = np.stack(drawn(recipes.inception(True)))
    windows, colours = plans[:, 0].view(op.WINDOWED), plans[:, 1:5].view(op.ADJUSTING)
    for filter in METHODS.values():
        assert_share((windows["filter"] == filter).sum(), 0.25)
    assert_share(windows["x"]["reversed"].sum(), 0.5)
    areas = windows["x"]["length"] * windows["y"]["length"] / (375 * 500)
    assert areas.min() >= 0.1 and abs(areas.mean() - 0.387) < 0.015
    letters = {
        op.FLOAT_SATURATION: "s",
        op.FLOAT_HUE: "h",
        op.FLOAT_CONTRAST: "c",
        op.FLOAT_CLIP: ".",
    }
    orders = Counter(
        "".join("b" * bool(o["shift"][0]) + letters[o["kind"]] for o in row) for row in colours
    )
    assert sorted(orders) == ["bshc.", "chbs.", "hscb.", "sbch."]
    for count in orders.values():
        assert_share(count, 0.25)
    amounts = colours["amounts"][..., 0]
    assert_uniform(colours["shift"][..., 0].sum(1), -32 / 255, 32 / 255)
    assert_uniform((amounts[colours["kind"] == op.FLOAT_HUE] + 0.5) % 1, 0.3, 0.7)
    assert_uniform(amounts[colours["kind"] == op.FLOAT_SATURATION], 0.5, 1.5)
    assert_uniform(amounts[colours["kind"] == op.FLOAT_CONTRAST], 0.5, 1.5)


def test_inception_job(tmp_path):
    write(tmp_path / "train-00000-of-00001", slim_records(range(4)))
    write(tmp_path / "validation-00000-of-00001", slim_records(range(5)))

    def labels(steps, change=lambda data: data):
        data = change(fl.open(tmp_path, split="validation"))
        return joined(fl.Loader(data, steps, 2), "label")

    assert labels(recipes.inception(False)).dtype == np.float32
    assert_array_equal(labels(recipes.inception(False)), np.eye(1001)[[0, 1, 2, 0, 1]])
    assert labels(recipes.inception(False, one_hot=False)).tolist() == [0, 1, 2, 0, 1]
    assert labels(recipes.inception(False, num_classes=7)).shape == (5, 7)
    assert labels(recipes.inception(False), lambda data: data.one_hot(9)).shape == (5, 9)
    write(tmp_path / "labels.txt", b"0:background\n1:a: b\n2:c\n3:d\n")
    train = fl.open(tmp_path, split="train")
    assert (len(train), train.num_classes, train.classes[1]) == (4, 4, "a: b")
    (batch,) = fl.Loader(train, recipes.inception(True, size=299), 4, shuffle=True)
    assert_array_equal(batch["label"], np.eye(4)[batch["index"] % 3])
    assert batch["image"].shape == (4, 299, 299, 3)
    assert -1 <= batch["image"].min() < -0.5 and 0.5 < batch["image"].max() <= 1


@pytest.mark.parametrize("label", [{}, {"image/class/label": -1}, {"image/class/label": 1001}])
def test_a_label_without_a_one_hot_row_names_its_record(tmp_path, label):
    examples = [*slim_records([0]), record({"image/encoded": jpeg(1), **label})]
    with pytest.raises(fl.DataError, match=r"train-00000-of-00001, record 1.*label"):
        data = fl.open(write(tmp_path / "train-00000-of-00001", examples))
        list(fl.Loader(data, recipes.inception(False), 2))


@pytest.mark.parametrize("side", [1.001, -0.25, 320.0, np.nan])
def test_a_box_outside_the_image_names_its_record_and_values(tmp_path, side):
    image = {"image/encoded": jpeg(0), "image/class/label": 1}
    examples = [boxed(image, (0, 0.5, 0.75, xmax), SLIM_BOX) for xmax in (1, side)]
    data = fl.open(write(tmp_path / "train-00000-of-00001", examples))
    words = rf"train-00000-of-00001, record 1.*\(0.0, 0.5, 0.75, {side}\)"
    with pytest.raises(fl.SampleError, match=words):
        list(fl.Loader(data, recipes.inception(True), 2))
    skipping = fl.Loader(data, recipes.inception(True), 2, on_error="skip")
    assert joined(skipping, "index").tolist() == [0]
    assert joined(fl.Loader(data, recipes.inception(False), 2), "index").tolist() == [0, 1]


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: recipes.caffe("LeNet"), "'AlexNet'"),
        (lambda: recipes.caffe("NiN", size=3), "'crop'"),
        (lambda: recipes.caffe("NiN", crop=300), "does not fit scale=256"),
        (lambda: recipes.caffe("NiN", channels=1), "Give mean="),
        (lambda: recipes.food(True, size=299), "does not fit short_side=256"),
        (lambda: recipes.food(False, crops=0), "crops must be 1 or more"),
        (lambda: recipes.shufflenet(False, size=299), "does not fit resize=256"),
        (lambda: recipes.inception(True, methods=["lanczos"]), "'area'"),
        (lambda: recipes.inception(True, area_range=(0.5, 2)), "area_range"),
        (lambda: recipes.inception(False, central_fraction=0), "above 0"),
        (lambda: pipeline_of(T.RandomApply([T.OneHot()])), "chooses for each sample"),
        (lambda: T.RandomHue(0.6), "max_delta"),
        (lambda: T.RandomBrightness(-1), "max_delta"),
        (lambda: T.RandomContrast(2, 1), "lower and upper"),
        (lambda: T.LegacyRandomResize(5, 4), "min_size"),
        (lambda: fl.Loader(fl.open([COLOUR]), T.RandomBrightness(0.1), 1), "needs floats"),
        (lambda: images_of([COLOUR], [T.Decode(channels=1), T.Rescale(1), T.RandomHue(0)]), "red"),
        (lambda: images_of([COLOUR], [T.Decode(channels=4), T.ReverseChannels()]), "alpha"),
        (lambda: images_of([COLOUR], [T.SubtractMean((1, 2))]), r"shape \(2,\)"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(fl.ConfigError, match=words):
        make()


def test_a_central_crop_refuses_a_small_image():
    with pytest.raises(fl.SampleError, match="50x40"):
        images_of([COLOUR], [T.LegacyCenterCrop(41)])


def test_recipes_do_not_import_tensorflow():
    code = "import sys, feedline.recipes; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"tensorflow", "tensorboard", "google.protobuf", "scipy.io"} & {
        *loaded.stdout.split()
    }
