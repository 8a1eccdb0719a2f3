# ruff: noqa: E402
import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

import timm.data
from timm.data import AugMixDataset, FastCollateMixup, ImageDataset
from timm.data.auto_augment import auto_augment_transform, rand_augment_transform
from torchvision.transforms import Compose, PILToTensor

from feedline import transforms as T
from feedline.plan.pipeline import Builder
from feedline.timm import create_loader
from feedline.torch.known.translation import Translation
from tests.support.images import write_photos
from tests.support.pytorch import ROUNDING, assert_same, epochs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

CPU, SIZE = torch.device("cpu"), (3, 24, 24)


def made(create, root, mode="RGB", input_size=SIZE, **options):
    dataset = ImageDataset(str(root), input_img_mode=mode)
    return create(dataset, input_size, 4, **{"device": CPU, **options})


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"use_prefetcher": False, "crop_mode": "squash"},
        {"crop_mode": "border", "num_workers": 0, "persistent_workers": False},
        {"input_size": (3, 16, 24), "use_multi_epochs_loader": True},
        {"input_size": (1, 24, 24), "mode": "L", "mean": (0.5,), "std": (0.2,)},
        {"is_training": True, "no_aug": True},
        {"is_training": True, "no_aug": True, "persistent_workers": False},
        {"img_dtype": torch.bfloat16},
    ],
    ids=repr,
)
def test_batches_are_timms(photos, options, opened):
    ours = epochs(made(create_loader, photos, **options), 2)
    assert not opened
    atol = 0.04 if "img_dtype" in options else ROUNDING  # timm rounds to bfloat16 twice
    assert_same(ours, epochs(made(timm.data.create_loader, photos, **options), 2), atol)


def test_a_bad_file_gives_way_to_the_next_as_in_timm(tmp_path):
    write_photos(tmp_path, 12)[7].write_bytes(b"junk")
    ours, theirs = (made(f, tmp_path) for f in (create_loader, timm.data.create_loader))
    assert_same([*ours], [*theirs])


@pytest.mark.parametrize(
    ("mode", "as_on_a_gpu"),
    [("batch", False), ("batch", True), ("pair", False), ("elem", False), ("half", False)],
)
def test_mixed_images_match_their_labels_until_mixup_is_turned_off(photos, mode, as_on_a_gpu):
    mixup = FastCollateMixup(mixup_alpha=4.0, mode=mode, label_smoothing=0.1, num_classes=12)
    dataset = ImageDataset(str(photos))
    dataset.reader.samples = [(path, i) for i, (path, _) in enumerate(dataset.reader.samples)]
    plain = torch.cat([x for x, _ in create_loader(dataset, SIZE, 4, no_aug=True, device=CPU)])
    # timm mixes halves in its workers, and before 1.1 a persistent one misses the switch.
    options = {"collate_fn": mixup, "persistent_workers": mode != "half"}
    loader = create_loader(dataset, SIZE, 4, device=CPU, **options)
    loader.loader._feedline.known._prefetcher.is_cuda = as_on_a_gpu
    for enabled in True, False:
        loader.mixup_enabled = enabled
        images, labels = map(torch.cat, zip(*loader, strict=True))
        shares = (labels.float() - 0.1 / 12) / 0.9
        assert (shares.max(1).values < 0.99).any() == enabled
        blends = (shares @ plain.flatten(1)).view_as(images)
        torch.testing.assert_close(images, blends, atol=0.6 / 255 / 0.224, rtol=0)


def test_a_whole_recipe_runs_in_threads_and_repeats(photos, opened):
    def run(seed):
        mixup = FastCollateMixup(0.8, 1.0, num_classes=3)
        recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "random"}
        erasing = {"re_prob": 1.0, "re_mode": "const"}
        loader = made(
            create_loader, photos, is_training=True, collate_fn=mixup, **recipe, **erasing
        )
        return torch.cat([images for images, _ in epochs(loader, 1, seed)[0][0]])

    images = run(0)
    assert not opened
    assert (images == 0).flatten(1).any(1).all()  # erased last, so no blend has hidden it
    assert torch.equal(images, run(0)) and not torch.equal(images, run(1))


@pytest.mark.skipif(timm.__version__.startswith("1.0."), reason="needs a timm that schedules sizes")
def test_scheduled_sizes_stay_with_timm(photos):
    options = {"is_training": True, "input_size_choices": [16, 24], "re_split": True}
    ours, theirs = (made(f, photos, **options) for f in (create_loader, timm.data.create_loader))
    assert_same(epochs(ours), epochs(theirs))


def test_augmentation_splits_stay_with_timm(photos):
    def batches(create):
        dataset = AugMixDataset(ImageDataset(str(photos)), 2)
        return epochs(create(dataset, SIZE, 4, True, num_aug_splits=2, device=CPU))

    assert_same(batches(create_loader), batches(timm.data.create_loader))


@pytest.mark.parametrize(
    "config",
    ["rand-m7-mstd0.5-inc1", "rand-m20-n3-mmax30-p0.7-mstd101", "rand-t3aw", "v0r-mstd0.5", "3a"],
)
def test_a_policy_object_becomes_the_table_of_its_string(config):
    random = config.startswith("rand")
    theirs = (rand_augment_transform if random else auto_augment_transform)(config, {})
    tables = []
    for step in (
        *Translation(Compose([theirs, PILToTensor()]), 3).fused.steps,
        (T.TimmRandAugment if random else T.TimmAutoAugment)(config),
    ):
        builder = Builder()
        step.build(builder)
        (settings,) = builder.views[0].steps[0].settings
        head, moves = (structured_to_unstructured(settings[part]) for part in ("head", "table"))
        moves[:, -1] /= moves[:, -1].sum()  # the weights
        tables.append((head, np.array(sorted(moves.tolist()))))
    for ours, wanted in zip(*tables, strict=True):
        np.testing.assert_allclose(ours, wanted)
