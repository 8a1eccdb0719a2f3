"""Every test of the recipes and their steps that needs TensorFlow, which is slow to import."""

import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.plan import operations as op
from feedline.transforms.tensorflow.geometry import METHODS
from tests.support.drawn import images_of, pipeline_of, run_keyed
from tests.support.images import encoded, noise, photo
from tests.support.shards import record, write
from tests.support.shared import real_files

tf = pytest.importorskip("tensorflow")
stats = pytest.importorskip("scipy.stats")
SummaryWriter = pytest.importorskip("feedline.tensorboard", exc_type=ImportError).SummaryWriter
v1 = tf.compat.v1.image

# On the scale 0..255. Weights have 22 bits, an area has hundreds, and sums run in another order.
RESIZE_ERROR = 5e-3
SIZES = [(375, 500), (500, 333), (301, 299), (97, 143), (256, 256), (640, 427)]
BOXES = np.float32([[0.1, 0.55, 0.4, 0.9], [0.6, 0.05, 0.95, 0.3]])


def legacy(image, size, method="bilinear"):
    names = {"nearest": "nearest_neighbor"}
    resize = getattr(v1, f"resize_{names.get(method, method)}")
    return np.float32(resize(np.asarray(image)[None], size)[0])


def decoded(data):
    return tf.io.decode_image(data, channels=3).numpy()


@pytest.fixture(scope="module")
def files():
    photos = [
        encoded(photo(*size, seed=i), quality=90, subsampling=i % 3) for i, size in enumerate(SIZES)
    ]
    turned = Image.Exif()
    turned[274] = 6
    cmyk = encoded(Image.frombytes("CMYK", (70, 90), noise(90, 70, 4)))
    turned_twice = b"Exif\0\0MM" + struct.pack(
        ">HIH" + "HHIH2x" * 2 + "I", 42, 8, 2, *[274, 3, 1, 6] * 2, 0
    )
    transform = cmyk.index(b"Adobe") + 11
    return [
        *photos,
        encoded(photo(280, 350)[..., 0]),
        encoded(photo(280, 350), exif=turned),
        encoded(photo(280, 350), progressive=True),
        encoded(photo(90, 70), exif=turned_twice),
        cmyk,
        cmyk[:transform] + b"\2" + cmyk[transform + 1 :],  # YCCK
        cmyk.replace(b"Adobe", b"Other"),
        encoded(noise(290, 310, 4), "PNG"),
        *(path.read_bytes() for path in real_files("voc/JPEGImages/*.jpg")),
    ]


@pytest.mark.simd
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(4, 9), (33, 31), (224, 65), (7, 300)])
def test_resizes(method, size):
    shapes = [(1, 1), (2, 50), (47, 3), (33, 100), (150, 31), (333, 500)]
    sources = [noise(*shape, seed=i) for i, shape in enumerate(shapes)]
    jpegs = [encoded(source) for source in sources] + [encoded(sources[-1][..., 0])]
    for data in (sources, jpegs):  # interleaved rows, and planar columns
        for source, got in zip(
            images_of(data, []), images_of(data, [T.LegacyResize(size, method)]), strict=True
        ):
            assert_allclose(got, legacy(source, size, method), atol=RESIZE_ERROR)


@pytest.mark.simd
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resizes_fold_with_crops_flips_and_turns(method, channels):
    def turned(orientation):
        exif = Image.Exif()
        exif[274] = orientation
        return encoded(photo(61, 83), exif=exif)

    data = [*map(turned, range(1, 9)), encoded(noise(61, 83, 4), "PNG")]
    before = [T.Decode(channels=channels), T.CenterCrop((50, 57)), T.RandomHorizontalFlip(1)]
    after = [T.LegacyCenterCrop((11, 60)), T.RandomVerticalFlip(1)]
    resize = T.LegacyResize((23, 77), method)
    for between in ([], [T.ToDtype("float32")], [T.ReverseChannels()] * (channels < 4)):
        sources = images_of(data, [*before, *between])
        results = images_of(data, [*before, *between, resize, *after])
        for source, got in zip(sources, results, strict=True):
            want = legacy(source, (23, 77), method)[6:17, 8:68][::-1]
            assert_allclose(got, want, atol=RESIZE_ERROR)


@pytest.mark.parametrize("fraction", [0.875, 0.5, 0.333, 1.0])
def test_central_fraction(fraction):
    sources = [noise(side, 131 - side) for side in range(14, 70, 3)]
    results = images_of(sources, [T.CentralFractionCrop(fraction)])
    for source, got in zip(sources, results, strict=True):
        assert_array_equal(got, v1.central_crop(source, fraction))


def saturated(image, factor):
    """TensorFlow turns a red pixel grey if its hue rounds up to 1, so those are moved to hue 0."""
    green, blue = image[..., 1], image[..., 2]
    blue = np.where(np.abs(blue - green) < 3e-7, green, blue)
    return v1.adjust_saturation(np.dstack([image[..., :2], blue]), factor)


def replayed(image, operation):
    """What TensorFlow makes of an image with the draws that a colour operation holds."""
    kind, found = operation["kind"], np.array(operation).view(op.ADJUSTING)
    if kind == op.REVERSE_CHANNELS:
        return image[..., ::-1]
    image = np.float32(image * found["scale"][:3] + found["shift"][:3])
    change = {
        op.AFFINE: lambda image, amount: image,
        op.FLOAT_CONTRAST: v1.adjust_contrast,
        op.FLOAT_SATURATION: saturated,
        op.FLOAT_HUE: lambda image, turn: v1.adjust_hue(image, (turn + 0.5) % 1 - 0.5),
        op.FLOAT_GREY: lambda image, amount: v1.grayscale_to_rgb(v1.rgb_to_grayscale(image)),
        op.FLOAT_CLIP: lambda image, amount: tf.clip_by_value(image, 0, 1),
    }[kind]
    return np.asarray(change(image, float(found["amounts"][0])))


@pytest.mark.simd
@pytest.mark.parametrize("scale, offset", [(1 / 255, 0), (1.6 / 255, -0.3)])
@pytest.mark.parametrize(
    "step",
    [
        T.RandomContrast(0, 2),
        T.RandomSaturation(0, 3),
        T.RandomHue(0.5),
        T.RandomWeightedGrayscale(1),
        T.Clip(),
    ],
    ids=repr,
)
def test_colour_steps(step, scale, offset):
    # Few levels, so that channels tie and some pixels are grey or black.
    sources = [noise(9, width, seed=width) // 51 * 51 for width in (1, 7, 16, 33)]
    sources += [photo(40, 61), noise(30, 50), noise(20, 20, 1).repeat(3, 2)]
    steps = [T.Rescale(scale, offset), step]
    for key, got in enumerate(images_of(sources, steps)):
        _, (_, drawn) = pipeline_of(steps).draw(0, *got.shape[:2], key)
        assert_allclose(got, replayed(sources[key], drawn), atol=3e-6)


def windowed(image, operation):
    found = np.array(operation).view(op.WINDOWED)
    x, y, method = found["x"], found["y"], {v: k for k, v in METHODS.items()}[int(found["filter"])]
    image = image[y["start"] :][: y["length"], x["start"] :][:, : x["length"]]
    image = legacy(image[:, :: -1 if x["mirrored"] else 1], (y["scaled"], x["scaled"]), method)
    image = image[y["first"] :][: y["count"], x["first"] :][:, : x["count"]]
    return image[:, :: -1 if x["reversed"] else 1]


@pytest.mark.parametrize(
    "steps, span",
    [
        (fl.recipes.food(True), 255),
        (fl.recipes.food(False), 255),
        (fl.recipes.shufflenet(True, color_probability=0.6, grayscale_probability=0.3), 1),
        (fl.recipes.shufflenet(True, color_probability=0.6, fast_color=False), 1),
        (fl.recipes.inception(True, one_hot=False), 2),
    ],
    ids=["food", "food evaluation", "shufflenet", "slow shufflenet", "inception"],
)
def test_random_recipes_given_their_draws(files, steps, span):
    pipeline = pipeline_of(steps)
    for key, got in enumerate(images_of(files * 2, steps)):
        image = decoded(files[key % len(files)])
        first, *rest = pipeline.draw(0, *image.shape[:2], key)[1]
        want = windowed(image, first)
        for operation in rest:
            want = replayed(want, operation)
        assert_allclose(got, want, atol=2e-5 * span)


def centre(image, size):
    top, left = (image.shape[0] - size) // 2, (image.shape[1] - size) // 2
    return image[top : top + size, left : left + size]


def caffe_reference(image, crop, isotropic):
    sides = np.array(image.shape[:2])
    size = sides * 256 // sides.min() if isotropic else (256, 256)
    return centre(legacy(image[..., ::-1], size), crop) - np.float32([104, 117, 124])


def shufflenet_reference(image):
    sides = tf.cast(image.shape[:2], tf.float32)
    size = tf.cast(tf.round(sides * (256 / tf.reduce_min(sides))), tf.int32)
    return centre(legacy(v1.convert_image_dtype(image, tf.float32), size), 224)


def inception_reference(image):
    cropped = v1.central_crop(v1.convert_image_dtype(image, tf.float32), 0.875)
    return (legacy(cropped, (224, 224)) - 0.5) * 2


EVALUATIONS = {
    "AlexNet": (fl.recipes.caffe("AlexNet"), lambda x: caffe_reference(x, 227, False), 255),
    "GoogleNet": (fl.recipes.caffe("GoogleNet"), lambda x: caffe_reference(x, 224, False), 255),
    "VGG16": (fl.recipes.caffe("VGG16"), lambda x: caffe_reference(x, 224, True), 255),
    "cityscapes": (fl.recipes.cityscapes(False), lambda x: legacy(x, (400, 400)), 255),
    "shufflenet": (fl.recipes.shufflenet(False), shufflenet_reference, 1),
    "inception": (fl.recipes.inception(False, one_hot=False), inception_reference, 2),
}


@pytest.mark.parametrize("name", EVALUATIONS)
def test_evaluation_recipes(files, name):
    steps, reference, span = EVALUATIONS[name]
    (batch,) = fl.Loader(fl.open(files), steps, len(files))
    assert batch["image"].dtype == np.float32
    assert_allclose(batch["image"], [reference(decoded(data)) for data in files], atol=1e-5 * span)


def test_cityscapes_masks_are_on_the_images_grid():
    masks = [noise(*size, 0) for size in [(512, 1024), (123, 77)]]
    data = fl.open([np.dstack([mask] * 3) for mask in masks], mask=masks)
    for mask, batch in zip(masks, run_keyed(data, fl.recipes.cityscapes(True)), strict=True):
        assert_array_equal(
            batch["mask"], legacy(mask[..., None], (400, 400), "nearest").T.swapaxes(1, 2)
        )


@pytest.mark.parametrize(
    "height, width, boxes, step",
    [
        (375, 500, (), T.DistortedBoxCrop(0.25, area_range=(0.08, 1))),
        (375, 500, (), T.DistortedBoxCrop()),
        (500, 333, BOXES, T.DistortedBoxCrop(0.5)),
        (9, 14, BOXES, T.DistortedBoxCrop(0.3, (0.5, 2), (0.1, 0.6))),  # rounding shows here
        (60, 900, BOXES[:1], T.DistortedBoxCrop(0.1, max_attempts=3)),  # most attempts fail
    ],
)
def test_crop_sampler_has_tensorflows_distribution(height, width, boxes, step):
    count, pipeline = 4000, pipeline_of(step)

    def draw(seed):
        begin, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            [height, width, 3],
            np.reshape(np.float32(boxes), (1, -1, 4)),
            seed=[seed, 1],
            use_image_if_no_bounding_boxes=True,
            **vars(step),
        )
        return tf.concat([begin[:2], size[:2]], 0)

    theirs = next(iter(tf.data.Dataset.range(count).map(draw).batch(count))).numpy()
    drawn = [pipeline.draw(0, height, width, key, boxes)[1] for key in range(count)]
    views = np.concatenate(drawn).view(op.WINDOWED)
    ours = np.stack([views[axis][part] for part in ("first", "count") for axis in "yx"], 1)

    def measures(windows):
        top, left, tall, wide = windows.T
        return top, left, tall, wide, top + tall, left + wide, tall * wide, wide / tall

    for a, b in zip(measures(ours), measures(theirs), strict=True):
        assert stats.ks_2samp(a, b, method="asymp").pvalue > 1e-4  # of 40 seeded comparisons


def summaries(folder):
    """Each tag's steps and pictures, by TensorBoard's own reader."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    assert events.file_version == 2
    return {
        tag: {image.step: picture(image.encoded_image_string) for image in events.Images(tag)}
        for tag in events.Tags()["images"]
    }


def picture(png):
    return np.asarray(Image.open(io.BytesIO(png)))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_summaries_scale_floats_as_tensorflow_does(tmp_path, channels):
    base = np.float32(noise(11, 13, channels))
    odd = base - 300
    odd[2, 3, 0], odd[4, 5, -1] = np.nan, np.inf
    images = np.stack([base / 300, base - 100, base * 1e-9, base * -1e-9, odd])
    with SummaryWriter(tmp_path) as writer:
        writer.images("all", images, 7, max_images=5)
        writer.images("one", images.transpose(0, 3, 1, 2), 8, max_images=1)
    found = summaries(tmp_path)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        summary = session.run(tf.compat.v1.summary.image("all", images, max_outputs=5))
    theirs = tf.compat.v1.Summary.FromString(summary).value
    assert sorted(found) == [*(value.tag for value in theirs), "one/image"]
    for value in theirs:
        assert_array_equal(found[value.tag][7], picture(value.image.encoded_image_string))
    assert_array_equal(found["one/image"][8], found["all/image/0"][7])


def test_cityscapes_summaries(tmp_path):
    data = fl.open(
        [photo(50, 90, i) for i in range(3)], mask=[noise(50, 90, 0, i) for i in range(3)]
    )
    (batch,) = fl.Loader(data, fl.recipes.cityscapes(True), 3)
    with SummaryWriter(tmp_path) as writer:
        writer.batch(batch, 5)
        found = summaries(tmp_path)  # before the writer is closed
    assert sorted(found) == [
        f"{tag}/image/{i}" for tag in ("images", "labels uint8") for i in (0, 1)
    ]
    assert_array_equal(found["labels uint8/image/1"][5], batch["mask"][1])
    image = batch["image"][1]
    assert_allclose(found["images/image/1"][5], image * 255 / image.max(), atol=1.001)


def test_inception_summaries(tmp_path):
    source, steps = photo(120, 160), fl.recipes.inception(True)
    sides = {
        f"image/object/bbox/{s}": BOXES[:, i]
        for i, s in enumerate(["ymin", "xmin", "ymax", "xmax"])
    }
    example = record({"image/encoded": encoded(source, "PNG"), "image/class/label": 1, **sides})
    data = fl.open(write(tmp_path / "train-00000-of-00001", [example] * 4))
    with SummaryWriter(tmp_path / "log") as writer:
        writer.distortions(data, steps, step=3)
    found = {tag.removesuffix("/image/0"): s[3] for tag, s in summaries(tmp_path / "log").items()}
    outlined = v1.draw_bounding_boxes(np.float32(source[None] / 255), BOXES[None])[0] * 255
    assert_allclose(found.pop("image_with_bounding_boxes"), outlined, atol=1e-3)
    first = pipeline_of(steps).draw(0, 120, 160, 3, BOXES)[1][0]
    window = np.array(first).view(op.WINDOWED)
    corners = [(window[a]["start"], window[a]["start"] + window[a]["length"] - 1) for a in "yx"]
    marked = np.nonzero((found.pop("images_with_distorted_bounding_box") != source).any(2))
    assert_allclose([(places.min(), places.max()) for places in marked], corners, atol=1)
    resized = windowed(source, first)[:, :: -1 if window["x"]["reversed"] else 1]
    assert np.corrcoef(found.pop("cropped_resized_image").ravel(), resized.ravel())[0, 1] > 0.999
    final = images_of(data, steps)[3] + 1
    assert_allclose(found.pop("final_distorted_image"), final * 255 / final.max(), atol=1.001)
    assert not found
