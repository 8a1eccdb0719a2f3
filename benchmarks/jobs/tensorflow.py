"""The JPEG recipes against the same pipelines in tf.data. `segmentation.py` has `cityscapes`.

The peers use TensorFlow's fused window decoder wherever a crop comes first. Where a resize comes
before the crop, "window first" decodes and resizes only what the crop keeps. That is quicker, but
samples up to a pixel away from where the pipeline does.
"""

from functools import partial

import numpy as np

from benchmarks.harness import Race, epochs_of

BATCH, SIZE, CROPS = 100, 224, 10
_BGR_MEAN = np.float32([104, 117, 124])
_MEAN_IMAGE = np.random.default_rng(0).normal(_BGR_MEAN, 5, (SIZE, SIZE, 3)).astype(np.float32)


def ours(name, *arguments, batch=BATCH, **options):
    def start(setup):
        import feedline as fl

        files = [str(path) for path in setup.files()]
        data = fl.open(files, label=np.arange(len(files)) % 1001)
        steps = getattr(fl.recipes, name)(*arguments, **options)
        return epochs_of(fl.Loader(data, steps, batch, shuffle=True, threads=setup.threads))

    return start


def theirs(pipeline, batch=BATCH, one_hot=False, **options):
    def start(setup):
        import tensorflow as tf

        def load(path, label):
            image = pipeline(tf, tf.io.read_file(path), **options)
            return image, tf.one_hot(label, 1001) if one_hot else label

        files = [str(path) for path in setup.files()]
        data = tf.data.Dataset.from_tensor_slices((files, np.arange(len(files)) % 1001))
        # One iterator for all epochs, as in `peers.tf_data`.
        loaded = data.shuffle(len(files)).repeat().map(load, num_parallel_calls=setup.threads)
        batches = iter(loaded.batch(batch).prefetch(2))
        return lambda: sum(len(next(batches)[0]) for _ in range(len(files) // batch))

    return start


def _resize(tf, image, size, method="bilinear"):
    return tf.cast(getattr(tf.compat.v1.image, f"resize_{method}")(image[None], size)[0], "float32")


def _plus(tf, image, by_channel):
    """Along whole rows, because broadcasting over three channels is slow."""
    rows = tf.reshape(image, [SIZE, 3 * SIZE]) + tf.tile(by_channel, [SIZE])
    return tf.reshape(rows, [SIZE, SIZE, 3])


def _window(tf, data, corner, size):
    return tf.io.decode_and_crop_jpeg(data, tf.concat([corner, size], 0), channels=3)


def _resized_crop(tf, data, short_side, at_random, window_first):
    sides = tf.image.extract_jpeg_shape(data)[:2]
    resized = sides * short_side // tf.reduce_min(sides)
    corner = (resized - SIZE) // 2
    if at_random:
        corner = tf.random.uniform([2], maxval=1 << 30, dtype="int32") % (resized - SIZE + 1)
    if window_first:
        window = _window(tf, data, corner * sides // resized, sides * SIZE // resized)
        return _resize(tf, window, [SIZE, SIZE])
    whole = _resize(tf, tf.io.decode_jpeg(data, channels=3), resized)
    return tf.slice(whole, [corner[0], corner[1], 0], [SIZE, SIZE, 3])


def _sampled_window(tf, data, covered, least_area):
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(data),
        tf.zeros([1, 0, 4]),
        min_object_covered=covered,
        area_range=(least_area, 1.0),
        use_image_if_no_bounding_boxes=True,
    )
    return _window(tf, data, corner[:2], size[:2])


def _one_of(tf, functions):
    return tf.switch_case(tf.random.uniform([], maxval=len(functions), dtype="int32"), functions)


def caffe(tf, data, window_first=False):
    return _plus(tf, tf.reverse(_resized_crop(tf, data, 256, False, window_first), [2]), -_BGR_MEAN)


def food_training(tf, data, window_first=False):
    short_side = tf.random.uniform([], 256, 513, "int32")
    image = tf.image.random_flip_left_right(_resized_crop(tf, data, short_side, True, window_first))
    image = tf.image.random_brightness(tf.reverse(image, [2]), 63)
    return tf.image.random_contrast(image, 0.5, 1.5) - _MEAN_IMAGE


def food_evaluation(tf, data, window_first=False):
    image = tf.image.random_flip_left_right(_resized_crop(tf, data, 384, True, window_first))
    return tf.reverse(image, [2]) - _MEAN_IMAGE


def food_crops(tf, data):
    image = tf.reverse(tf.io.decode_jpeg(data, channels=3), [2])
    sides = tf.shape(image)[:2]
    image = _resize(tf, image, sides * 384 // tf.reduce_min(sides))
    crops = (tf.image.random_crop(image, [SIZE, SIZE, 3]) for _ in range(CROPS))
    return tf.stack([tf.image.random_flip_left_right(crop) - _MEAN_IMAGE for crop in crops])


def shufflenet_training(tf, data):
    def shifted():
        luma, cb, cr = (tf.random.uniform([], -most, most) for most in (32 / 255, 0.1, 0.1))
        shift = luma + tf.stack([1.402 * cr, -0.344136 * cb - 0.714136 * cr, 1.772 * cb])
        return tf.clip_by_value(_plus(tf, image, shift), 0.0, 1.0)

    def grey():
        return tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(coloured))

    window = tf.image.random_flip_left_right(_sampled_window(tf, data, 0.25, 0.08))
    image = _resize(tf, window, [SIZE, SIZE]) * (1 / 255)
    coloured = tf.cond(tf.random.uniform([]) < 0.25, shifted, lambda: image)
    return tf.cond(tf.random.uniform([]) < 0.05, grey, lambda: coloured)


def shufflenet_evaluation(tf, data, window_first=False):
    return _resized_crop(tf, data, 256, False, window_first) * (1 / 255)


def inception_training(tf, data):
    changes = {
        "b": partial(tf.image.random_brightness, max_delta=32 / 255),
        "s": partial(tf.image.random_saturation, lower=0.5, upper=1.5),
        "h": partial(tf.image.random_hue, max_delta=0.2),
        "c": partial(tf.image.random_contrast, lower=0.5, upper=1.5),
    }

    def distorted(image, order):
        for name in order:
            image = changes[name](image)
        return image

    window = _sampled_window(tf, data, 0.1, 0.05)
    methods = "bilinear", "nearest_neighbor", "bicubic", "area"
    image = _one_of(tf, [partial(_resize, tf, window, [SIZE, SIZE], m) for m in methods])
    image = tf.image.random_flip_left_right(image) * (1 / 255)
    image = _one_of(tf, [partial(distorted, image, o) for o in ("bshc", "sbch", "chbs", "hscb")])
    return tf.clip_by_value(image, 0.0, 1.0) * 2 - 1


def inception_evaluation(tf, data):
    sides = tf.image.extract_jpeg_shape(data)[:2]
    window = _window(tf, data, sides // 16, sides - sides // 16 * 2)
    return _resize(tf, window, [SIZE, SIZE]) * (2 / 255) - 1


def both_ways(pipeline):
    return {
        "tf.data": theirs(pipeline),
        "tf.data, window first": theirs(pipeline, window_first=True),
    }


JOBS = [
    Race("tf-caffe", ours("caffe", "ResNet50"), both_ways(caffe)),
    Race("tf-food-train", ours("food", True, mean=_MEAN_IMAGE), both_ways(food_training)),
    Race("tf-food-eval", ours("food", False, mean=_MEAN_IMAGE), both_ways(food_evaluation)),
    Race(
        "tf-food-crops",
        ours("food", False, batch=BATCH // CROPS, mean=_MEAN_IMAGE, crops=CROPS),
        {"tf.data": theirs(food_crops, BATCH // CROPS)},
    ),
    Race("tf-shufflenet-train", ours("shufflenet", True), {"tf.data": theirs(shufflenet_training)}),
    Race("tf-shufflenet-eval", ours("shufflenet", False), both_ways(shufflenet_evaluation)),
    Race(
        "tf-inception-train",
        ours("inception", True, num_classes=1001),
        {"tf.data": theirs(inception_training, one_hot=True)},
    ),
    Race(
        "tf-inception-eval",
        ours("inception", False, num_classes=1001),
        {"tf.data": theirs(inception_evaluation, one_hot=True)},
    ),
]
