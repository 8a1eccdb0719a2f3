import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise, write_photos
from tests.support.loading import through

pytestmark = pytest.mark.simd

COUNT, CLASSES = 6, 7
IMAGES = np.stack([noise(101, 113, seed=i) for i in range(COUNT)])
NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))


def dataset(images=IMAGES):
    return fl.open((images, np.arange(len(images))), classes=list("abcdefg"))


def first(steps, data=None, **options):
    options = {"layout": "HWC", "threads": 1} | options
    return next(iter(fl.Loader(dataset() if data is None else data, steps, COUNT, **options)))


def own_shares(batch):
    return batch["label"].diagonal()[:, None, None, None]


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("before", [[], [NORMALIZE]])
def test_mixup_blends_pixels_as_it_blends_labels(layout, before):
    plain = first(before, layout=layout)["image"]
    batch = first([*before, T.MixUp(4)], layout=layout)
    keep = batch["label"][0, 0]
    assert 0 < keep < 1
    hot = np.eye(COUNT, CLASSES)
    assert_allclose(batch["label"], keep * hot + (1 - keep) * np.roll(hot, 1, 0), atol=1e-6)
    want = keep * plain + (1 - keep) * np.roll(plain, 1, 0)
    assert_allclose(batch["image"], want, atol=1e-5 if before else 0.501)


@pytest.mark.parametrize(("dtype", "error"), [("float16", 3e-3), ("bfloat16", 2e-2)])
def test_half_floats_are_blended(dtype, error):
    pytest.importorskip("torch")
    steps = [NORMALIZE, T.MixUp(4)]
    halves = first(steps, dtype=dtype, device="cpu")["image"]
    assert_allclose(halves.float(), first(steps)["image"], atol=error)


@pytest.mark.parametrize("seed", range(4))
def test_cutmix_pastes_one_box_and_weighs_labels_by_its_area(seed):
    flat = np.arange(COUNT, dtype=np.uint8)[:, None, None, None] + np.zeros_like(IMAGES)
    batch = first([T.CutMix(label_smoothing=0.1)], dataset(flat), seed=seed)
    box = batch["image"][0, :, :, 0] != 0
    assert_array_equal(box, box.any(1)[:, None] & box.any(0))
    assert_array_equal(batch["image"], np.where(box[:, :, None], np.roll(flat, 1, 0), flat))
    shares = [
        np.bincount(image.ravel(), minlength=CLASSES) / image.size for image in batch["image"]
    ]
    assert_allclose(batch["label"], np.multiply(shares, 0.9) + 0.1 / CLASSES, atol=1e-6)


@pytest.mark.parametrize(("mode", "distinct"), [("batch", 1), ("pair", 3), ("elem", 6)])
def test_timm_pairs_the_batch_with_its_reverse(mode, distinct):
    batch = first([T.TimmMixup(4, mode=mode, label_smoothing=0)])
    keep = own_shares(batch)
    assert len(np.unique(keep)) == distinct
    assert_allclose(batch["image"], keep * IMAGES + (1 - keep) * IMAGES[::-1], atol=0.501)


def test_draws_follow_torchvision_and_timm():
    stats, torch = pytest.importorskip("scipy.stats"), pytest.importorskip("torch")
    v2, timm = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("timm.data")
    switching = {"mixup_alpha": 0.4, "cutmix_alpha": 1.0, "prob": 0.8, "switch_prob": 0.3}
    pairs = [
        (T.MixUp(0.5), v2.MixUp(alpha=0.5, num_classes=2)),
        (T.CutMix(0.7), v2.CutMix(alpha=0.7, num_classes=2)),
        *[
            (T.TimmMixup(**given), timm.Mixup(**given, label_smoothing=0, num_classes=2))
            for given in (switching, {"mixup_alpha": 0, "cutmix_minmax": (0.2, 0.8)})
        ],
    ]
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    np.random.seed(0)
    for ours, theirs in pairs:
        drawn = [ours.draw(rng, 2, 20, 30)[1][0] for _ in range(1000)]
        wanted = [theirs(torch.zeros(2, 1, 20, 30), torch.arange(2))[1][0, 0] for _ in range(1000)]
        assert (
            stats.ks_2samp(np.round(drawn, 4), np.round(np.array(wanted, float), 4)).pvalue > 1e-3
        )


def test_a_choice_of_mixers_is_made_for_each_batch():
    steps = [T.RandomApply([T.RandomChoice([T.MixUp(4), T.CutMix(4)])], 0.7)]
    seen = set()
    for batch in fl.Loader(dataset(), steps, COUNT, epochs=30, layout="HWC"):
        assert batch["label"].shape == (COUNT, CLASSES)
        own, pasted = batch["image"] == IMAGES, batch["image"] == np.roll(IMAGES, 1, 0)
        seen.add("none" if own.all() else "cut" if (own | pasted).all() else "blend")
    assert seen == {"none", "cut", "blend"}


def test_rows_that_are_not_valid_are_never_blended():
    data = dataset(IMAGES[:4])
    batch = first([T.MixUp(4, label_smoothing=0.1)], data, pad=True)
    assert batch["valid"].tolist() == [True] * 4 + [False] * 2
    assert_array_equal(batch["image"][4:], first([], data, pad=True)["image"][4:])
    keep = (batch["label"][0, 0] - 0.1 / CLASSES) / 0.9
    want = keep * IMAGES[:4] + (1 - keep) * np.roll(IMAGES[:4], 1, 0)
    assert_allclose(batch["image"][:4], want, atol=0.501)
    assert not batch["label"][4:].any()


def test_a_skipped_file_is_not_a_partner(tmp_path):
    paths = write_photos(tmp_path, 6, classes=6)
    paths[2].write_bytes(b"broken")
    steps = [T.Resize((20, 20)), T.MixUp(4), T.RandomHorizontalFlip()]
    batch = first(steps, fl.open(tmp_path), on_error="skip")
    assert batch["index"].tolist() == [0, 1, 3, 4, 5]
    assert not batch["label"][:, 2].any()


@pytest.mark.parametrize("before", [[], [T.ToDtype("float32", scale=True)]])
def test_later_steps_run_on_the_mixed_images(before):
    later = [T.CenterCrop(40), lambda image: image[::-1], T.RandomInvert(1), NORMALIZE]
    mixed = first([*before, T.MixUp(4)])
    batch = first([*before, T.MixUp(4), *later], layout="CHW")
    crops = mixed["image"][:, 30:70, 36:76][:, ::-1] / (1 if before else 255)
    want = (1 - crops - NORMALIZE.mean) / NORMALIZE.std
    assert_allclose(batch["image"].transpose(0, 2, 3, 1), want, atol=1e-5)
    assert_array_equal(batch["label"], mixed["label"])


def test_mixing_twice_with_steps_between_keeps_pixels_and_labels_in_step():
    flat = np.arange(COUNT, dtype=np.uint8)[:, None, None, None] + np.zeros_like(IMAGES)
    steps = [T.ToDtype("float32"), T.MixUp(4), T.Resize((9, 9)), T.MixUp(4), T.CutMix(4)]
    batch = first(steps, dataset(flat))
    assert_allclose(batch["image"].mean((1, 2, 3)), batch["label"] @ np.arange(CLASSES), atol=1e-4)


def test_each_view_is_mixed_with_the_same_view_of_the_partner():
    views = T.Views([T.FiveCrop(30)], [T.Resize((8, 9))])
    plain, batch = first([views])["image"], first([views, T.MixUp(4)])
    keep = batch["label"][0, 0]
    for got, own, rows in zip(batch["image"], plain, (5, 1), strict=True):
        assert_allclose(got, keep * own + (1 - keep) * np.roll(own, rows, 0), atol=0.501)


def test_masks_follow_cutmix_and_refuse_mixup(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for i in range(COUNT):
            pixels = encoded(np.full((30, 40), i, np.uint8), "PNG")
            (tmp_path / folder / f"{i}.png").write_bytes(pixels)
    data = fl.open(tmp_path / "images", mask=tmp_path / "masks")
    batch = first([T.CutMix(4), T.RandomHorizontalFlip()], data)
    assert len(np.unique(batch["mask"][0])) == 2
    assert_array_equal(batch["mask"], batch["image"][..., 0])
    with pytest.raises(fl.ConfigError, match="Use CutMix"):
        fl.Loader(data, [T.MixUp()], 2)


def test_output_is_the_same_at_any_thread_count():
    steps = [T.TimmMixup(1, 1, mode="elem"), NORMALIZE, T.TimmRandomErasing(1, mode="pixel")]
    assert_array_equal(first(steps)["image"], first(steps, threads=3)["image"])


def test_one_unlabelled_image_is_left_as_it_is():
    assert_array_equal(through(IMAGES[0], [T.MixUp()]), IMAGES[0])


def test_a_label_beyond_the_classes_is_named():
    with pytest.raises(fl.DataError, match="its label is 3"):
        first([T.MixUp(num_classes=3)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.MixUp(0),
        lambda: T.CutMix(label_smoothing=2),
        lambda: T.TimmMixup(0, 0),
        lambda: T.TimmMixup(mode="half"),
        lambda: fl.Loader(dataset(), [T.Views([T.MixUp()], [])], 2),
        lambda: fl.Loader(dataset(), [T.RandomChoice([T.MixUp(), T.Grayscale(3)])], 2),
        lambda: fl.Loader(dataset(), [T.MixUp(num_classes=8), T.CutMix(num_classes=9)], 2),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()
