# ruff: noqa: E402
import os
import pickle
import random
import threading
from itertools import islice

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from PIL import Image, ImageFile, ImageOps
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import feedline as fl
from feedline.torch import DataLoader
from tests.support.images import encoded, noise, photo, write_photos
from tests.support.pytorch import MEAN, STD, assert_same, compare, epochs

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def evaluation(size=24):
    return v1.Compose([v1.Resize(28), v1.CenterCrop(size), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def training():
    return v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.PILToTensor()])


@pytest.fixture
def folder(photos):
    return ImageFolder(photos, evaluation())


def loads_without_pillow(loader, opened):
    opened.clear()
    return sum(len(batch[1]) for batch in loader) > 0 and not opened


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 5, "shuffle": True},
        {"batch_size": 5, "shuffle": True, "drop_last": True, "num_workers": 1},
        {"batch_size": 5, "shuffle": True, "num_workers": 1, "persistent_workers": True},
        {"batch_size": 4, "sampler": data.WeightedRandomSampler([1.0] * 12, 20)},
        {"batch_size": 4, "sampler": data.SubsetRandomSampler(np.arange(3, 9))},
        {"batch_sampler": [[3, 3, -1], [0], torch.tensor([5, 2])]},
    ],
)
def test_batches_order_and_generator_are_pytorchs(folder, options, opened):
    loader = compare(folder, count=3, **options)
    assert isinstance(loader, data.DataLoader)
    assert loads_without_pillow(loader, opened)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_shuffle_is_drawn_when_pytorch_draws_it(folder, workers):
    def labels(kind):
        torch.manual_seed(0)
        batches = iter(kind(folder, 12, True, num_workers=workers))
        torch.rand(3)
        return next(batches)[1].tolist()

    assert labels(DataLoader) == labels(data.DataLoader)


@pytest.mark.parametrize("batched", [False, True])
def test_without_workers_a_scripts_sampler_is_asked_only_when_due(folder, batched):
    class Resumable:
        position = 0

        def __iter__(self):
            while self.position < 12:
                self.position += 1
                yield [self.position - 1] if batched else self.position - 1

    def run(kind):
        sampler = Resumable()
        loader = (
            kind(folder, batch_sampler=sampler) if batched else kind(folder, 2, sampler=sampler)
        )
        return [next(iter(loader)), sampler.position, *(batch for batch in loader)]

    ours = run(DataLoader)
    assert_same(ours, run(data.DataLoader))


@pytest.mark.parametrize("options", [{}, {"prefetch_factor": 1}, {"prefetch_factor": 7}])
def test_with_workers_it_is_asked_as_far_ahead_as_pytorch_asks(folder, options, opened):
    class Episodes:
        def __iter__(self):
            return (torch.randperm(12)[:2] for _ in range(20))

    def run(kind):
        torch.manual_seed(0)
        loader = kind(folder, batch_sampler=Episodes(), num_workers=1, **options)
        return [(batch, torch.rand(1)) for batch in loader]

    ours = run(DataLoader)
    assert not opened
    assert_same(ours, run(data.DataLoader))


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}],
)
@pytest.mark.parametrize("target_transform", [None, str])
def test_a_batch_sampler_that_is_its_own_iterator_starts_only_when_pytorch_starts_it(
    folder, options, target_transform
):
    class Restarting:
        starts = 0

        def __iter__(self):
            self.starts += 1
            self.left = iter(range(12))
            return self

        def __next__(self):
            return [next(self.left), next(self.left)]

    def run(kind):
        loader = kind(folder, batch_sampler=Restarting(), **options)
        return [*loader, *loader, loader.batch_sampler.starts]

    folder.target_transform = target_transform
    assert_same(run(DataLoader), run(data.DataLoader))


@pytest.mark.parametrize("batches", [1, 5])
def test_a_batch_sampler_that_rewinds_at_its_end_gives_one_epoch(folder, batches):
    class Rewinding:
        given = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.given = (self.given + 1) % (batches + 1)
            if not self.given:
                raise StopIteration
            return [self.given]

    ours = DataLoader(folder, batch_sampler=Rewinding(), num_workers=1)
    assert_same([*ours], [*data.DataLoader(folder, batch_sampler=Rewinding())])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("replacement", [False, True])
def test_leaving_a_pass_leaves_its_generator_as_pytorch_does(folder, workers, replacement):
    def run(kind):
        generator = torch.Generator().manual_seed(1)
        sampler = data.RandomSampler(folder, replacement, 100 if replacement else 12, generator)
        loader = kind(folder, 2, sampler=sampler, num_workers=workers)
        return [[*islice(loader, count)] for count in (1, 4, 6, 99, 1)]

    assert_same(run(DataLoader), run(data.DataLoader))


def test_a_subclass_may_name_its_batches_and_have_a_device_of_its_own(folder):
    class Moving(DataLoader[tuple[torch.Tensor, int]]):
        def __init__(self, *args, device):
            self.device = device
            super().__init__(*args)

    loader = Moving(folder, 4, device="meta")
    assert loader.device == "meta"
    assert_same([*loader], [*data.DataLoader(folder, 4)])


def test_changes_of_type_show(folder):
    loader = DataLoader(folder, 4)
    folder.samples = [(path, float(label)) for path, label in folder.samples]
    assert next(iter(loader))[1].dtype == torch.float64
    torch.set_default_dtype(torch.float64)
    try:
        assert next(iter(loader))[0].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_generator_of_its_own_is_used(folder):
    ours, theirs = (
        kind(folder, 5, True, generator=torch.Generator().manual_seed(3))
        for kind in (DataLoader, data.DataLoader)
    )
    assert_same(epochs(ours, 2), epochs(theirs, 2))


def test_subsets_and_concatenations(folder, photos, opened):
    other = ImageFolder(photos, evaluation())
    other.samples = [(path, label + 10) for path, label in other.samples[::-1]]
    first, second = data.random_split(folder + other, [15, 9])
    nested = data.ConcatDataset([data.Subset(first, torch.tensor([4, -1, 0])), second, folder])
    assert loads_without_pillow(compare(nested, 5, True, count=2), opened)


def test_parts_keep_their_own_transforms(folder, photos):
    flipped = ImageFolder(photos, v1.Compose([v1.RandomVerticalFlip(1), evaluation()]))
    flipped.target_transform = lambda label: -label
    loader = DataLoader(folder + flipped, 7, sampler=[*range(0, 24, 2), *range(1, 24, 2)])
    assert_same([*loader], [*data.DataLoader(folder + flipped, 7, sampler=loader.sampler)])
    compare(folder + [(torch.ones(3, 24, 24), 7)], 7, True)  # noqa: RUF005


class Renamed(ImageFolder):
    def find_classes(self, directory):
        return ["class2", "class0"], {"class2": 5, "class0": 1}


class WithIndex(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Shifted(data.Subset):
    def __getitem__(self, index):
        return self.dataset[index + 1]

    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Alternating(ImageFolder):
    @property
    def transform(self):
        return v1.Compose([v1.RandomVerticalFlip(int(torch.rand(1) < 0.5)), evaluation()])

    @transform.setter
    def transform(self, value):
        pass


def test_a_subclass_that_only_lists_differently_takes_the_fast_path(photos, opened):
    assert loads_without_pillow(compare(Renamed(photos, evaluation()), 3), opened)


@pytest.mark.parametrize(
    "make",
    [
        lambda root: WithIndex(root, evaluation()),
        lambda root: Alternating(root),
        lambda root: Shifted(ImageFolder(root, evaluation()), range(5)),
        lambda root: ImageFolder(root, evaluation(), loader=lambda p: Image.open(p).rotate(9)),
        lambda root: data.TensorDataset(torch.arange(9)),
    ],
)
def test_what_cannot_be_seen_into_runs_its_own_code_and_says_so_once(photos, make, logged):
    dataset = make(photos)
    assert compare(dataset, 4, True, count=2).dataset is dataset
    (line,) = logged()
    assert "threads" not in line


def test_iterable_and_unbatched_loading(folder):
    class Counting(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

        def __len__(self):
            return 5

    compare(Counting(), 2)
    compare(folder, None)


class Jumpy(v1.CenterCrop):
    """Draws from all three global generators, and shows where it ran."""

    def forward(self, image):
        assert isinstance(image, Image.Image) and image.mode == "RGB"
        worker = data.get_worker_info()
        noted = random.random() + np.random.rand() if worker else 0
        angle = 90 * torch.rand(1).item() + 9 * noted + (worker.id if worker else 0)
        return super().forward(image.rotate(angle))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unknown_transform_gets_pytorchs_image_and_seeds(photos, workers):
    transform = v1.Compose([v1.Resize(30), Jumpy(20), v1.RandomHorizontalFlip(), v1.ToTensor()])
    compare(ImageFolder(photos, transform), 5, True, num_workers=workers, count=2)


def test_an_unknown_transform_gets_exact_tensors_and_the_files_notes(tmp_path):
    (tmp_path / "a").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 3
    (tmp_path / "a/0.jpg").write_bytes(encoded(photo(40, 40), exif=exif))
    for tail in (
        [ImageOps.exif_transpose, v1.PILToTensor()],
        [v1.ToTensor(), v1.ToPILImage(), v1.PILToTensor()],
        [v1.FiveCrop(8), lambda crops: torch.stack([*map(v1.PILToTensor(), crops)])],
    ):
        compare(ImageFolder(tmp_path, v1.Compose([v1.Resize(30), *tail])), atol=0)


@pytest.mark.parametrize("workers", [0, 2])
def test_target_transforms_run_where_pytorch_runs_them(folder, workers):
    folder.target_transform = lambda label: (f"c{label}", torch.rand(2), os.getpid() == parent)
    parent = os.getpid()
    compare(folder, 5, True, num_workers=workers, count=2)


def test_a_worker_init_fn_may_change_its_dataset(folder):
    def start(worker):
        if worker == 1:
            data.get_worker_info().dataset.transform = evaluation(10)

    compare(folder, 2, num_workers=2, worker_init_fn=start)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_gets_a_list_of_samples_of_any_size(photos, workers):
    def collate(samples):
        samples.sort(key=lambda sample: sample[0].shape[2])
        return tuple(zip(*samples, strict=True)), torch.rand(1)

    varied = ImageFolder(photos, v1.Compose([v1.Resize(20), v1.ToTensor()]))
    compare(varied, 5, collate_fn=collate, num_workers=workers)


def test_mixed_sizes_and_wrong_arguments_raise_pytorchs_errors(photos):
    varied = ImageFolder(photos, v1.Compose([v1.Resize(20), v1.ToTensor()]))
    with pytest.raises(RuntimeError, match="equal size"):
        next(iter(DataLoader(varied, 4)))
    compare(varied, 1)
    wrong = v1.Compose([v1.ToTensor(), v1.Normalize((0, 0), (1, 1))])
    with pytest.raises(RuntimeError, match="size of tensor"):
        next(iter(DataLoader(ImageFolder(photos, wrong))))
    with pytest.raises(fl.ConfigError, match="device"):
        DataLoader(varied, device="abacus")


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_changes_show_when_they_would_under_pytorch(photos, options):
    def run(kind):
        folder = ImageFolder(photos)
        subset = data.Subset(folder, [*range(12)])
        loader, seen = kind(subset, 3, **options), []
        folder.transform = evaluation()
        for batch in loader:
            seen.append(batch)
            folder.transform.transforms[1].size = (20 - len(seen),) * 2
        loader.dataset.dataset.transform = evaluation(10)
        seen += loader
        folder.samples[0] = folder.samples[-1][0], 77
        return [*seen, *loader]

    assert_same(run(DataLoader), run(data.DataLoader))


def test_augmentations_repeat_by_seed_and_differ_by_epoch_rank_and_repeat(photos):
    folder = ImageFolder(photos, training())

    def crops(seed, rank=0, **options):
        class Repeats(list):
            pass

        sampler = Repeats([0] * 8)
        sampler.rank = rank
        passes, _ = epochs(DataLoader(folder, 4, sampler=sampler, **options), 2, seed)
        return [x.numpy().tobytes() for batches in passes for images, _ in batches for x in images]

    for options in (
        {},
        {"num_workers": 1, "persistent_workers": True},
    ):
        first = crops(0, **options)
        assert first == crops(0, **options)
        assert len({*first, *crops(1, **options), *crops(0, rank=1, **options)}) == 48


def odd_files():
    exif, deep = Image.Exif(), noise(30, 34, 0).astype(np.uint16) * 3
    exif[0x0112] = 6
    colour = Image.fromarray(photo(30, 34))
    return {
        "turned.jpg": encoded(colour, exif=exif),
        "turned.tif": encoded(colour, "TIFF", exif=exif),
        "turned.webp": encoded(colour, "WEBP", exif=exif),
        "cmyk.jpg": encoded(colour.convert("CMYK")),
        "progressive.jpg": encoded(colour, progressive=True),
        "deep.png": encoded(deep, "PNG"),
        "deep-png.jpg": encoded(deep, "PNG"),
        "deep.tif": encoded(deep, "TIFF"),
        "float.tif": encoded(deep.astype(np.float32), "TIFF"),
        "palette.png": encoded(colour.quantize(9), "PNG"),
        "alpha.png": encoded(noise(30, 34, 4), "PNG"),
        "bits.png": encoded(colour.convert("1"), "PNG"),
    }


def test_odd_files_come_out_as_the_datasets_loader_gives_them(tmp_path, opened):
    (tmp_path / "a").mkdir()
    for name, content in odd_files().items():
        (tmp_path / "a" / name).write_bytes(content)
    assert loads_without_pillow(compare(ImageFolder(tmp_path, v1.PILToTensor()), atol=0), opened)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_datasets_loader_judges_a_bad_file(tmp_path, monkeypatch, workers):
    path = write_photos(tmp_path, 6)[2]
    path.write_bytes(path.read_bytes()[:1500])
    folder = ImageFolder(tmp_path, evaluation())
    batches = iter(DataLoader(folder, 2, sampler=[0, 1, 2, 3, 4, 99, 5], num_workers=workers))
    next(batches)
    with pytest.raises(OSError, match="truncated"):
        next(batches)
    with pytest.raises(IndexError):
        next(batches)
    assert [labels.tolist() for _, labels in batches] == [[2]]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    compare(folder, 2, True, num_workers=workers, count=2)


def test_cifar(logged):
    cifar = datasets.CIFAR10.__new__(datasets.CIFAR10)
    cifar.data = noise(20 * 3, 32 * 32, 0).reshape(20, 3, 32, 32).transpose(0, 2, 3, 1)
    cifar.targets, cifar.transform, cifar.target_transform = [*range(20)], evaluation(), None
    loader = compare(cifar, 8, True)
    assert "threads make whole batches" in logged()[0]
    cifar.data[0], cifar.targets = 0, torch.arange(20) * 2
    assert_same(epochs(loader), epochs(data.DataLoader(cifar, 8, True)))


def test_a_loader_that_has_run_can_be_pickled(folder):
    loader = compare(folder, 4)
    assert_same([*pickle.loads(pickle.dumps(loader))], [*data.DataLoader(folder, 4)])


def test_batches_arrive_on_the_device(folder):
    for dataset in folder, data.TensorDataset(torch.zeros(4), torch.zeros(4)):
        assert {x.device.type for x in next(iter(DataLoader(dataset, 2, device="meta")))} == {
            "meta"
        }


def test_pinned_batches_are_written_where_torch_allocated_them(folder, monkeypatch):
    """Only the pinning itself, which needs a GPU, is left out."""
    allocated, empty = [], torch.empty

    def allocate(*shape, pin_memory=False, **options):
        tensor = empty(*shape, **options)
        allocated.extend([tensor] * pin_memory)
        return tensor

    wanted = [*data.DataLoader(folder, 12)]
    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *device: tensor)
    batches = [*DataLoader(folder, 12, pin_memory=True)]
    assert_same(batches, wanted)
    assert batches[0][0].untyped_storage() is allocated[0].untyped_storage()


def test_leaving_an_endless_pass_stops_the_threads(folder):
    before = set(threading.enumerate())
    for _ in DataLoader(folder, 2, sampler=iter(int, 1), num_workers=1):
        assert set(threading.enumerate()) > before
        break
    assert set(threading.enumerate()) <= before
