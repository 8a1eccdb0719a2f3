# ruff: noqa: E402
"""Scripts' own datasets, samples and collate_fns."""

import io
import random
import sys
import tarfile
import threading
from collections import namedtuple
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

from feedline.torch import DataLoader
from feedline.torch.deferred import hooks, render, tensor
from feedline.torch.loader import fast_iterator
from tests.support.images import encoded, photo
from tests.support.pytorch import (
    MEAN,
    STD,
    Calling,
    assert_all_deferred,
    assert_same,
    compare,
    epochs,
    loading,
    tally_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

Pair = namedtuple("Pair", "image noise")
LOADERS = DataLoader, data.DataLoader


def training(size=64, *steps):
    crop = [v1.RandomResizedCrop(size), v1.RandomHorizontalFlip()]
    return v1.Compose([*crop, *steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 12},
        {"batch_size": None},
        {"batch_size": 5, "num_workers": 2},
        {"batch_size": 5, "num_workers": 1, "persistent_workers": True, "drop_last": True},
    ],
    ids=repr,
)
def test_batches_and_random_draws_are_pytorchs(paths, options):
    def sample(path):
        image = training(80, v1.ColorJitter(0.4, 0.4, 0.4, 0.1))(Image.open(path).convert("RGB"))
        return {"pair": Pair(image, random.random()), "name": path.name}

    assert_all_deferred(compare(Calling(sample, paths), shuffle=True, count=2, **options))


def test_spawned_workers(paths):
    dataset = ImageFolder(paths[0].parents[1], training(), target_transform=str)
    ours = DataLoader(dataset, 6, num_workers=1, multiprocessing_context="spawn")
    assert_same(epochs(ours), epochs(data.DataLoader(dataset, 6, num_workers=1)))
    assert_all_deferred(ours)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.PILToTensor()],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.Normalize([0.5], [0.5], True)],
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
        [v2.ToImage()],
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v1.Normalize(MEAN, STD)],
        [v2.RandomPhotometricDistort(p=1), v2.ToImage()],
        [v1.Grayscale(), v1.ToTensor(), lambda x: x * 2 - 1],
        [v1.TrivialAugmentWide(interpolation=v1.InterpolationMode.BILINEAR), v1.ToTensor()],
        [v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomZoomOut(), v2.Resize((9, 9)), v2.ToImage()],
        [v1.TenCrop(20), lambda crops: torch.stack([*map(v1.ToTensor(), crops)])],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_usual_endings_stay_deferred(paths, steps):
    assert_all_deferred(compare(loading(paths, v1.RandomResizedCrop(48), *steps), 6, count=2))


@pytest.mark.parametrize("workers", [0, 1])
def test_made_and_unmade_samples_share_a_batch(paths, workers):
    loader = compare(loading(paths, training(), v1.RandomErasing(0.5)), 6, num_workers=workers)
    assert 0 < tally_of(loader).forced < 12


def test_a_tensor_that_is_needed_early_is_exact(paths):
    steps = v1.Resize(50), v1.ToTensor(), lambda x: ((x * 2 - 1 + 1) / 2 * 255).byte()
    compare(loading(paths, *steps), atol=0)


def padded(samples):
    canvas = torch.zeros(len(samples), 3, 200, 200)
    for image, place in zip(samples, canvas, strict=True):
        place[:, : image.shape[1], : image.shape[2]].copy_(image)
    return canvas


def mixed(samples):
    batch = data.default_collate([image[:, :64, :64] for image in samples])
    return batch.mul_(0.3).add_(batch.roll(1, 0))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate", [tuple, padded, mixed, lambda x: SimpleNamespace(images=x)])
def test_any_collate_fn(paths, collate, workers):
    dataset = loading(paths, v1.RandomHorizontalFlip(), v1.ToTensor())
    ours, theirs = (
        [vars(batch) if type(batch) is SimpleNamespace else batch for batch in epochs(loader)[0][0]]
        for kind in (DataLoader, data.DataLoader)
        for loader in [kind(dataset, 4, collate_fn=collate, num_workers=workers)]
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize("workers", [0, 1])
def test_images_may_be_the_batch(paths, workers):
    compare(Calling(pil_loader, paths), 4, collate_fn=list, num_workers=workers)


def test_the_views_of_a_batch_share_their_decodes(paths, monkeypatch):
    def blur(image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

    views = [training(64, blur), training(64, ImageOps.solarize), *[training(24)] * 3]
    loader = compare(loading(paths, lambda image: [view(image) for view in views]), 12)
    calls = []
    monkeypatch.setattr(tensor, "render", lambda *a: calls.append(a[0]) or render.render(*a))
    next(iter(loader))
    assert [(len(x), len({view.recipe.source for view in x})) for x in calls] == [(60, 12)]


def test_many_early_views_of_one_image(paths):
    def tiles(image):
        return np.stack([np.array(image.crop((x, x, x + 8, x + 8))) for x in range(60)])

    compare(loading(paths[:2], tiles))


def test_v2_chooses_its_fill_by_the_plain_type(paths):
    fills = {Image.Image: (9, 99, 199), tv_tensors.Image: 77, "others": 0}
    for first in v2.Identity(), v2.ToImage():
        compare(loading(paths[:2], first, v2.Pad(3, fills), v2.ToImage()))
    with tv_tensors.set_return_type("TVTensor"):
        compare(loading(paths[:2], v2.CenterCrop(9), v2.ToImage(), lambda x: x / 2), 2)


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "escape",
    [
        torch.tensor,
        partial(torch.as_tensor, dtype=torch.float64),
        partial(torch.asarray, copy=True),
        lambda x: torch.FloatTensor(x),
        lambda x: torch.Tensor(x),
        lambda x: torch.zeros(1).new_tensor(x),
        lambda x: x.as_subclass(Subclass),
        lambda x: tv_tensors.wrap(x, like=tv_tensors.Image(torch.ones(1, 1))),
        lambda x: tv_tensors.Mask(x),
        lambda x: torch.nn.Parameter(x).detach(),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.from_dlpack(x),
        lambda x: x.data,
        lambda x: torch.jit.trace(lambda y: y * 3, torch.ones(3, 9, 9))(x),
        lambda x: torch.jit.script(v1.CenterCrop([5, 5]))(x),
        lambda x: torch.vmap(torch.sum)(x),
        lambda x: torch.nn.functional.interpolate(x[None], 5),
    ],
)
def test_no_way_round_the_tensor_subclass_reads_unfilled_memory(paths, escape):
    compare(loading(paths[:2], v1.CenterCrop(9), v1.ToTensor(), escape), None)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_images_tensor_is_deferred_and_ignores_later_changes(paths, workers):
    def sample(image):
        image.putpixel((0, 0), 7)
        floats, levels = v1.ToTensor()(image), v1.PILToTensor()(image)
        is_deferred.append(isinstance(floats, tensor.DeferredTensor))
        image.paste(0, (0, 0, 50, 50))
        return v1.Normalize(MEAN, STD)(floats), levels, floats.clone().flip(1)

    is_deferred = []
    compare(loading(paths[:4], v1.CenterCrop((101, 99)), sample), 2, num_workers=workers)
    assert is_deferred == ([] if workers else [True] * 4 + [False] * 4)


def as_data(x):
    other = torch.ones(1)
    other.data = x
    return other.clone()


@pytest.mark.parametrize("escape", [torch.utils.dlpack.to_dlpack, as_data])
def test_a_call_that_goes_straight_to_the_storage_raises_and_names_the_remedy(paths, escape):
    steps = v1.CenterCrop(9), v1.ToTensor()
    with pytest.raises(RuntimeError, match=r"tensor\.detach\(\)"):
        [*DataLoader(loading(paths[:2], *steps, escape), None)]
    compare(loading(paths[:2], *steps, lambda x: torch.from_dlpack(escape(x.detach()))), None)


@pytest.mark.filterwarnings("ignore")
def test_a_dataset_may_script_a_function_that_is_replaced(paths):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return v1.functional.normalize(x, [0.5], [0.25])

    compare(loading(paths[:1], v1.ToTensor(), lambda x: torch.jit.script(Scaled())(x)))


def test_nothing_deferred_leaves_in_a_batch_class_of_the_scripts_own(paths):
    def collate(samples):
        images, tensors = zip(*samples, strict=True)
        return SimpleNamespace(images=images, tensors=tensors, stack=torch.stack(tensors))

    dataset = loading(paths[:2], v1.CenterCrop(99), lambda x: (x, v1.ToTensor()(x)))
    ours, theirs = (next(iter(kind(dataset, 2, collate_fn=collate))) for kind in LOADERS)
    assert_same(vars(ours), vars(theirs))


@pytest.mark.parametrize("fails", [False, True])
def test_samples_that_a_collate_fn_puts_aside_are_plain_in_the_loop(paths, fails):
    def collate(samples):
        aside.extend(samples)
        return torch.stack(samples)[: "wrong" if fails else None]

    aside, dataset = [], loading(paths[:2], v1.CenterCrop(99), v1.ToTensor())
    with pytest.raises(TypeError) if fails else nullcontext():
        next(iter(DataLoader(dataset, 2, collate_fn=collate)))
    assert_same(aside, [dataset[0], dataset[1]])


def test_a_worker_may_send_a_sample_that_it_stacked_in_an_earlier_fetch(paths):
    def collate(samples):
        aside.extend(samples)
        return torch.stack(samples), aside[:-1]

    aside = []
    compare(loading(paths[:3], v1.CenterCrop(99), v1.ToTensor()), collate_fn=collate, num_workers=1)


@pytest.mark.parametrize("collate", [list, lambda x: SimpleNamespace(images=x)])
@pytest.mark.parametrize("wait", [0, 20])
def test_an_image_from_an_earlier_fetch_is_plain_in_the_loop(paths, collate, wait):
    def sample(number):
        if number == 0:
            kept.append(pil_loader(paths[0]))
        return kept[0] if number > wait else None

    def collate_any(samples):
        return samples[0] and collate(samples)

    kept = []
    *_, last = DataLoader(Calling(sample, range(wait + 2)), collate_fn=collate_any)
    assert_same(getattr(last, "images", last), [pil_loader(paths[0])])


@pytest.mark.parametrize(("last", "deferred"), [(v1.ToTensor(), 6), (np.array, 2)])
def test_thumbnails_go_back_to_pillow_if_their_pixels_are_needed(last, deferred):
    dataset = Calling(lambda x: last(Image.open(io.BytesIO(x))), [encoded(photo(32, 32))] * 6)
    assert tally_of(compare(dataset, 2)).deferred == deferred


@pytest.mark.parametrize("workers", [0, 1])
def test_what_a_dataset_keeps_gives_the_same_batches_later(paths, workers):
    def run(kind):
        kept = {}

        def sample(path):
            if path not in kept:
                image = pil_loader(path)
                kept[path] = image, v1.ToTensor()(image.crop((0, 0, 80, 80)))
            image, values = kept[path]
            return training()(image), values.mul_(2)

        options = {"num_workers": workers, "persistent_workers": bool(workers)}
        batches = epochs(kind(Calling(sample, paths), 4, **options), 3)
        return batches, [(np.array(image), values.clone()) for image, values in kept.values()]

    assert_same(run(DataLoader), run(data.DataLoader))


def test_what_a_dataset_keeps_is_not_decoded_in_every_epoch(paths):
    kept = []

    def sample(path):
        if not kept:
            kept.extend([image := pil_loader(path), v1.ToTensor()(image)])
        return v1.ToTensor()(kept[0]), kept[1]

    assert len([*DataLoader(Calling(sample, paths[:3]))]) == 3
    assert type(kept[0]) is Image.Image and type(kept[1]) is torch.Tensor


def test_a_file_object_may_be_closed_or_used_again(paths):
    buffer = io.BytesIO()

    def sample(path):
        buffer.seek(0)
        buffer.truncate(buffer.write(path.read_bytes()))
        with Image.open(buffer) as image:
            image.load()
        return training()(image)

    assert_all_deferred(compare(Calling(sample, paths), 6))


class Batching(data.IterableDataset):
    """Opens each image a while before it is used, and collates for itself."""

    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        worker = data.get_worker_info()
        assert worker is None or worker.dataset is self
        images = [*map(pil_loader, self.paths[worker.id :: 2] if worker else self.paths)]
        while images:
            yield data.default_collate([training()(images.pop()) for _ in range(3)])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_dataset(paths, workers):
    ours, theirs = (
        kind(Batching(paths), None, num_workers=workers) for kind in (DataLoader, data.DataLoader)
    )
    assert_same(epochs(ours, 2), epochs(theirs, 2))
    assert_all_deferred(ours)


def test_a_dataset_may_run_a_loader_of_its_own(paths):
    def sample(kind):
        return next(iter(kind(loading(paths, training()), 2)))

    compare(Calling(sample, [data.DataLoader] * 2), 2, num_workers=1)
    assert len([*DataLoader(Calling(sample, [DataLoader] * 2), num_workers=1)]) == 2


def test_hugging_face_datasets(paths):
    datasets, exif = pytest.importorskip("datasets"), Image.Exif()
    exif[0x0112] = 8
    files = [encoded(photo(100, 120), exif=exif), *(path.read_bytes() for path in paths[:3])]
    table = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())
    table.set_transform(lambda rows: {"x": [training()(x.convert("RGB")) for x in rows["image"]]})

    def collate(rows):
        return (
            torch.stack([row["x"] for row in rows])
            .to(memory_format=torch.contiguous_format)
            .float()
        )

    assert_all_deferred(compare(table, 2, collate_fn=collate))


def test_webdataset(paths, tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        for path in paths:
            tar.add(path, path.name)
    samples = webdataset.WebDataset(str(tmp_path / "0.tar"), shardshuffle=False)
    samples = samples.decode("pil").to_tuple("jpg").map_tuple(training())
    ours = DataLoader(samples, 4)
    assert_same(epochs(ours), epochs(data.DataLoader(samples, 4)))
    assert_all_deferred(ours)


def test_a_plain_loader_can_have_the_fast_iterator(paths, logged):
    loader = data.DataLoader(loading(paths, v1.CenterCrop(50), v1.ToTensor()), 5)
    assert_same([*fast_iterator(loader)], [*loader])
    assert "100% were made straight into the batch" in logged()[0]


def hooked():
    return (
        Image.OPEN["JPEG"],
        ImageOps.expand,
        ImageEnhance.Color.__init__,
        v1.functional.to_tensor,
        v2.functional.pil_to_tensor,
        data._utils.collate.default_collate_fn_map[torch.Tensor],
    )


def test_nothing_stays_patched_after_an_exception(paths):
    def sample(path):
        assert all(map(lambda a, b: a is not b, hooked(), before))
        raise KeyboardInterrupt

    before = hooked()
    with pytest.raises(KeyboardInterrupt):
        next(iter(DataLoader(Calling(sample, paths))))
    assert hooked() == before


def test_other_threads_get_plain_objects_and_may_use_deferred_ones(paths):
    def sample(path):
        def work():
            own = pil_loader(path)
            made.extend([type(own) is Image.Image, v1.ToTensor()(own), v1.ToTensor()(given)])
            made.append(type(made[-1]) is torch.Tensor)

        made, given = [], pil_loader(path).rotate(9)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return made

    assert tally_of(compare(Calling(sample, paths[:2]))).deferred == 2


def test_one_line_names_the_first_call_that_needed_pixels(paths, logged):
    def sharpen(image):
        return image.filter(ImageFilter.SHARPEN) if image.width > 140 else image

    compare(loading(paths, sharpen, training()), 4, count=2, num_workers=1)
    (line,) = logged()
    assert "100% were decoded by Feedline and 75% were made straight" in line
    assert "PIL.Image.filter, in " in line and ".sharpen (line" in line


def test_a_dataset_without_pillow_is_pointed_to_the_page_on_opencv(logged, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", sys.modules.get("cv2", SimpleNamespace()))
    compare(data.TensorDataset(torch.arange(99)), 2)
    assert ["docs/moving/opencv.md" in line for line in logged()] == [True]


def test_deferring_resumes_when_images_follow_other_samples(paths):
    dataset = data.ConcatDataset([[0] * 20, loading(paths * 2, training())])
    assert tally_of(compare(dataset)).deferred > 0


def test_large_files_are_not_all_held_until_collation(paths, monkeypatch):
    monkeypatch.setattr(hooks, "_MOST_EXTRA_BYTES", 3 * paths[0].stat().st_size)

    def count_unmade(samples):
        return sum(type(x) is not torch.Tensor for x in samples), torch.stack(samples)

    dataset = loading(paths, v1.CenterCrop(8), v1.ToTensor())
    ((unmade, batch),) = DataLoader(dataset, 12, collate_fn=count_unmade)
    assert 0 < unmade < 6
    assert_same(batch, next(iter(data.DataLoader(dataset, 12))))
