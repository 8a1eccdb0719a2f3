import random
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.plan.operations import ADJUSTMENT, BRIGHTNESS, WARP_BICUBIC, WARP_BILINEAR, WINDOWED
from feedline.plan.weights import BICUBIC, BILINEAR
from feedline.transforms.policies import moves, published, timm
from tests.support.images import noise, photo
from tests.support.loading import joined, pipeline_of

pytestmark = pytest.mark.usefixtures("pillow_12")

torch = pytest.importorskip("torch")
stats = pytest.importorskip("scipy.stats")
v2 = pytest.importorskip("torchvision.transforms.v2")
auto_augment = pytest.importorskip("timm.data.auto_augment")

IMAGE = photo(24, 37) // 8 * 7 + 9
IMAGE[:7, :, 0] = np.arange(7 * 37).reshape(7, 37).clip(0, 255)  # every level, for thresholds
FILL = (124, 116, 104)


def outputs(steps, count, image=IMAGE):
    data = fl.open(np.stack([image] * count))
    return joined(fl.Loader(data, steps, count, layout="HWC", threads=1))


def tally(images):
    return Counter(np.asarray(image).tobytes() for image in images)


def sampled(transform, count):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return [np.asarray(transform(Image.fromarray(IMAGE))) for _ in range(count)]


def assert_alike(ours, theirs):
    """Two tallies could come from one distribution. Rare outcomes are pooled."""
    table = np.array([(ours[key], theirs[key]) for key in ours | theirs])
    common = table.sum(1) >= 12
    table = np.vstack([table[common], table[~common].sum(0) + 1])
    assert stats.chi2_contingency(table).pvalue > 1e-3


def reachable(policy, indices, bins):
    """All that one of torchvision's moves can make of the image."""
    found = set()
    for name, (magnitudes, signed) in policy._AUGMENTATION_SPACE.items():
        values = magnitudes(bins, *IMAGE.shape[:2])
        for value in [0.0] if values is None else values[indices].tolist():
            for amount in {value, -value} if signed else {value}:
                if name == "Posterize" and amount == 0:
                    continue
                image = Image.fromarray(IMAGE)
                made = policy._apply_image_or_video_transform(
                    image, name, amount, v2.InterpolationMode.NEAREST, policy._fill
                )
                found.add(made.tobytes())
    return found


@pytest.mark.parametrize(("magnitude", "bins"), [(9, 31), (30, 31), (6, 31), (3, 10), (8, 10)])
def test_rand_augment_makes_exactly_torchvisions_images(magnitude, bins):
    ours = tally(outputs([T.RandAugment(1, magnitude, bins, fill=FILL)], 500))
    assert set(ours) == reachable(v2.RandAugment(fill=FILL), [magnitude], bins)


def test_trivial_augment_makes_exactly_torchvisions_images():
    ours = tally(outputs([T.TrivialAugmentWide()], 12000))
    assert set(ours) == reachable(v2.TrivialAugmentWide(), list(range(31)), 31)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("RandAugment", ()),
        ("TrivialAugmentWide", (4,)),
        *[("AutoAugment", (policy,)) for policy in v2.AutoAugmentPolicy],
    ],
)
def test_outcomes_are_as_frequent_as_torchvisions(name, given):
    ours = outputs([getattr(T, name)(*given)], 1500)
    assert_alike(tally(ours), tally(sampled(getattr(v2, name)(*given), 1500)))


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_learned_policies_are_torchvisions(policy):
    theirs = v2.AutoAugment(policy)._policies
    wanted = [[(name, p, level or 0) for name, p, level in group] for group in theirs]
    assert moves.read_groups(getattr(published, policy.name)) == wanted


@pytest.mark.parametrize("name", timm._POLICIES)
def test_learned_policies_are_timms(name):
    def plain(name, p, level):
        return name, p, level if auto_augment.LEVEL_TO_ARG[name] else None

    theirs = auto_augment.auto_augment_policy(name, {})
    wanted = [[plain(op.name, op.prob, op.magnitude) for op in group] for group in theirs]
    ours = moves.read_groups(timm._POLICIES[name])
    assert [[plain(*move) for move in group] for group in ours] == wanted


@pytest.mark.parametrize(
    ("config", "interpolation"),
    [
        ("rand-m7-n1-p1-inc1", "bicubic"),
        ("rand-m3-n1-p1", "bilinear"),
        ("rand-m14-mmax15-n1-p1-inc1", "bilinear"),
        ("rand-m9-n1-p1-t3a", "nearest"),
    ],
)
def test_timms_moves_are_within_one(config, interpolation):
    hparams = {"img_mean": FILL, "interpolation": Image.Resampling[interpolation.upper()]}
    theirs = np.unique(sampled(auto_augment.rand_augment_transform(config, hparams), 400), axis=0)
    ours = np.unique(outputs([T.TimmRandAugment(config, interpolation, FILL)], 400), axis=0)
    distances = abs(ours[:, None].astype(int) - theirs).max((2, 3, 4))
    assert distances.min(0).max() <= 1
    assert distances.min(1).max() <= 1


@pytest.mark.parametrize(
    "config",
    ["rand-m9-inc1", "rand-m5-n3-p0.3", "rand-m7-tweights", "rand-n3-t3aw", "v0r", "original"],
)
def test_outcomes_are_as_frequent_as_timms(config):
    is_random, hparams = config.startswith("rand"), {"interpolation": Image.Resampling.NEAREST}
    make = auto_augment.rand_augment_transform if is_random else auto_augment.auto_augment_transform
    step = (T.TimmRandAugment if is_random else T.TimmAutoAugment)(config, "nearest")
    assert_alike(tally(outputs([step], 1500)), tally(sampled(make(config, hparams), 1500)))


@pytest.mark.parametrize(("noise", "mean", "deviation"), [("0.5", 7, 0.5), ("101", 3.5, 2.02)])
def test_timms_levels_are_noisy_and_its_filters_random(noise, mean, deviation):
    pipeline = pipeline_of([T.TimmRandAugment(f"rand-m7-mstd{noise}-n40-p1-inc1")])
    drawn = np.concatenate([pipeline.draw(0, 9, 9, key)[1].view(ADJUSTMENT) for key in range(400)])
    levels = abs(drawn["amount"][drawn["kind"] == BRIGHTNESS] - 1) / 0.09
    assert_allclose([levels.mean(), levels.std()], [mean, deviation], atol=deviation / 10)
    kinds = Counter(drawn["kind"])
    assert kinds[WARP_BILINEAR] / kinds[WARP_BICUBIC] == pytest.approx(1, abs=0.1)


def test_the_resized_crop_draws_its_filter():
    pipeline = pipeline_of([T.RandomResizedCropAndInterpolation(20, interpolation="random")])
    plans = [pipeline.draw(0, 300, 400, key)[1].view(WINDOWED) for key in range(1000)]
    assert {len(plan) for plan in plans} == {1}
    filters = Counter(plan[0]["filter"] for plan in plans)
    assert filters == pytest.approx({BILINEAR: 500, BICUBIC: 500}, abs=50)


def test_policies_take_floats_from_0_to_1():
    step, image = T.RandAugment(1, 15), noise(30, 30)
    floats = outputs([T.ToDtype("float32", scale=True), step], 100, image) * 255
    # The same draws, since this step stands in the other's place. Bytes are truncated.
    assert_allclose(floats, outputs([T.ToDtype("uint8"), step], 100, image), atol=2)


def test_no_moves_change_nothing():
    assert_array_equal(outputs([T.RandAugment(0)], 1)[0], IMAGE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandAugment(magnitude=31),
        lambda: T.RandAugment(-1),
        lambda: T.RandAugment(10**6),
        lambda: T.TrivialAugmentWide(1),
        lambda: T.AutoAugment("mnist"),
        lambda: T.TimmRandAugment("rand-x3"),
        lambda: T.TimmRandAugment("augmix-m3"),
        lambda: T.TimmRandAugment("rand-p2"),
        lambda: T.TimmRandAugment(9),
        lambda: T.TimmAutoAugment("v9"),
        lambda: T.RandomResizedCropAndInterpolation(0),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()
