"""A script with its own DataLoader or create_loader, and the same script with ours."""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.harness import Measure, MissingInput, Race
from benchmarks.jobs.recipes import (
    BATCH,
    CIFAR_BATCH,
    CLASSES,
    VIEWS_BATCH,
    dino_views,
    small_images,
)
from benchmarks.peers import MEAN, STD

MODELS = "resnet18.a1_in1k", "resnet50.a1_in1k"
_FILLING_SECONDS = 2
_FEW, _SMALL_BATCH = 160, 8  # for scripts that PyTorch runs at about 100 images a second
_MEMORY_EPOCHS = 20


def class_folders(setup):
    """A class for each photo, which numbers the 1,000 ImageNet photos as the models do."""

    def link(folder):
        for number, path in enumerate(setup.files()):
            own = folder / f"{number % CLASSES:04}"
            own.mkdir(exist_ok=True)
            (own / f"{number}{path.suffix}").symlink_to(path.resolve())

    return setup.made("class-folders", link)


def small_files(setup):
    from PIL import Image

    def write(folder):
        for number, path in enumerate(setup.files()):
            with Image.open(path) as image:
                small = image.convert("RGB").resize((96, 64))
            for part in range(6):
                (folder / str(part)).mkdir(exist_ok=True)
                left, top = 32 * (part % 3), 32 * (part // 3)
                small.crop((left, top, left + 32, top + 32)).save(folder / f"{part}/{number}.png")

    return setup.made("small-class-folders", write)


def data_loader(ours, dataset, batch, workers, **options):
    if ours:
        from feedline.torch import DataLoader
    else:
        from torch.utils.data import DataLoader
    options = {"num_workers": workers, "persistent_workers": workers > 0, **options}
    return DataLoader(dataset, batch, shuffle=True, **options)


def composed(*geometry):
    from torchvision import transforms as T

    return T.Compose([*geometry, T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)])


def classic(setup, ours, workers):
    from torchvision import datasets, transforms

    transform = composed(transforms.RandomResizedCrop(224))
    folder = datasets.ImageFolder(class_folders(setup), transform)
    return data_loader(ours, folder, BATCH, workers)


def dino(setup, ours, workers):
    from torchvision import datasets

    folder = datasets.ImageFolder(class_folders(setup), dino_views())
    return data_loader(ours, folder, VIEWS_BATCH, workers)


def own(setup, ours, workers, needs_pixels=False, paths=None, **options):
    from torchvision import transforms

    from benchmarks.own_datasets import Photos, read_a_pixel

    transform = composed(transforms.RandomResizedCrop(224), *[read_a_pixel] * needs_pixels)
    return data_loader(ours, Photos(paths or setup.files(), transform), BATCH, workers, **options)


def preset(setup, ours, workers):
    from torchvision import datasets

    from benchmarks.own_datasets import Preset

    return data_loader(ours, datasets.ImageFolder(class_folders(setup), Preset()), BATCH, workers)


def own_views(setup, ours, workers):
    from benchmarks.own_datasets import Photos, ten_views

    return data_loader(ours, Photos(setup.files()[:_FEW], ten_views), _SMALL_BATCH, workers)


def own_boxes(setup, ours, workers):
    from benchmarks.own_datasets import Boxes, padded

    return data_loader(ours, Boxes(setup.files()[:_FEW]), 2, workers, collate_fn=padded)


def thumbnails(setup, ours, workers):
    from torchvision import transforms

    from benchmarks.own_datasets import Photos

    dataset = Photos(setup.files(small_files(setup)), composed(transforms.RandomCrop(32, 4)))
    return data_loader(ours, dataset, CIFAR_BATCH, workers)


def opencv(setup, ours, workers):
    import albumentations as A
    from albumentations.pytorch import ToTensorV2

    from benchmarks.own_datasets import OpenCvPhotos

    steps = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.Normalize(), ToTensorV2()]
    return data_loader(ours, OpenCvPhotos(setup.files(), A.Compose(steps)), BATCH, workers)


def no_images(setup, ours, workers):
    from benchmarks.own_datasets import Rows

    return data_loader(ours, Rows(50_000), CIFAR_BATCH, workers)


def accelerate(setup, ours, workers):
    from accelerate import Accelerator

    from feedline.torch import install

    if ours:
        install()
    return Accelerator(cpu=True).prepare(classic(setup, False, workers))


def cifar(setup, ours, workers, from_files=False):
    from torchvision import datasets, transforms

    transform = composed(transforms.RandomCrop(32, 4))
    if from_files:
        return data_loader(
            ours, datasets.ImageFolder(small_files(setup), transform), CIFAR_BATCH, workers
        )
    data = datasets.CIFAR10.__new__(datasets.CIFAR10)  # without its download
    data.data = small_images()[: 100 * CIFAR_BATCH]
    data.targets = [number % 10 for number in range(len(data.data))]
    data.transform, data.target_transform = transform, None
    return data_loader(ours, data, CIFAR_BATCH, workers)


def timm_loader(ours, folder, *args, **options):
    import timm.data

    if ours:
        from feedline.timm import create_loader
    else:
        from timm.data import create_loader
    return create_loader(timm.data.ImageDataset(str(folder)), *args, device="cpu", **options)


def timm_recipe(level, alpha, smoothing, **recipe):
    def make(setup, ours, workers):
        from timm.data import FastCollateMixup

        mixup = FastCollateMixup(alpha, 1.0, label_smoothing=smoothing, num_classes=CLASSES)
        options = {"auto_augment": f"rand-m{level}-mstd0.5-inc1", "collate_fn": mixup, **recipe}
        return timm_loader(
            ours, class_folders(setup), 224, BATCH, True, num_workers=workers, **options
        )

    return make


def race(name, make, may_need_no_workers=False):
    def contestant(ours, workers):
        def start(setup):
            loader = make(setup, ours, workers(setup.threads))
            return lambda: sum(len(labels) for _, labels in loader)

        return start

    counts = {"DataLoader": lambda cores: cores, "DataLoader, one more worker": lambda n: n + 1}
    best = "DataLoader, no workers" if may_need_no_workers else "DataLoader"
    if may_need_no_workers:
        counts[best] = lambda cores: 0
    peers = {peer: contestant(False, workers) for peer, workers in counts.items()}
    return Race(f"dropin-{name}", contestant(True, counts[best]), peers)


def first_epoch(setup):
    """The median of five first passes over new copies of the photos.

    Each starts its workers, which load the kernels, and stops them. Imports are timed apart. Each
    copy gets a comment of its own, so that nothing cached for the original can serve it.
    """

    def rate(ours, workers):
        with tempfile.TemporaryDirectory(dir=setup.work) as folder:
            paths = [Path(folder, f"{n}{path.suffix}") for n, path in enumerate(setup.files())]
            for copy, path in zip(paths, setup.files(), strict=True):
                data, comment = path.read_bytes(), b"\xff\xfe\0\x0a" + os.urandom(8)
                copy.write_bytes(data[:2] + comment + data[2:])
            start = time.perf_counter()
            count = sum(len(labels) for _, labels in own(setup, ours, workers, paths=paths))
            return count / (time.perf_counter() - start)

    setup.work.mkdir(parents=True, exist_ok=True)
    import_module("torchvision")
    start = time.perf_counter()
    import_module("feedline.torch")
    importing, cores = time.perf_counter() - start, setup.threads
    runs = [[rate(True, cores), rate(False, cores), rate(False, cores + 1)] for _ in range(5)]
    ours, *theirs = np.median(runs, axis=0)
    return (
        f"{ours:,.0f} images/s against {max(theirs):,.0f}, {ours / max(theirs):.2f}x; "
        f"importing feedline.torch takes {importing:.2f} s"
    )


def memory(make, ours):
    """Batches on their way from a worker are in no process's map, so all shared memory counts."""

    def shared():
        lines = Path("/proc/meminfo").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("Shmem:")) / 1e3

    def megabytes():
        import psutil

        me, kilobytes = psutil.Process(), 0
        for process in me, *me.children():
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            sizes = dict(line.split()[:2] for line in lines)
            kilobytes += int(sizes["Pss:"]) - int(sizes["Pss_Shmem:"])
        return kilobytes / 1e3 + shared()

    def measure(setup):
        others = shared()
        loader = make(setup, ours, setup.threads)

        def peak(lets_batches_queue):
            most = 0
            for number, _ in enumerate(loader):
                time.sleep(_FILLING_SECONDS * (lets_batches_queue and number == 2))
                most = max(most, megabytes() - others)
            return most

        eager, full = peak(False), peak(True)
        found = f"{eager:.0f} MB if batches are taken at once, and {full:.0f} once they queue up"
        if not ours:
            return found
        for _ in range(_MEMORY_EPOCHS):
            deque(loader, maxlen=0)
        return f"{found}; {peak(True):.0f} after {_MEMORY_EPOCHS} more epochs"

    return measure


def evaluation_inputs(ours, folder):
    import timm
    import torch

    config = timm.data.resolve_model_data_config(timm.create_model(MODELS[0]))
    loader = timm_loader(ours, folder, batch_size=50, num_workers=0, **config)
    return torch.cat([images for images, _ in loader]).numpy()


def top_1(setup):
    """PILLOW_12 names a folder made by `pip install --target FOLDER 'pillow<13'`."""
    import timm
    import torch

    if "PILLOW_12" not in os.environ:
        raise MissingInput("PILLOW_12, a folder with Pillow 12 installed in it")
    folder = class_folders(setup)

    def save_timms(into):
        code = (
            "import sys, numpy, PIL; from benchmarks.jobs.dropin import evaluation_inputs as make; "
            "assert PIL.__version__.startswith('12.'); "
            "numpy.save(sys.argv[2], make(False, sys.argv[1]))"
        )
        paths = os.environ["PILLOW_12"], Path(__file__).parents[2]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        subprocess.run(
            [sys.executable, "-c", code, folder, into / "x"], env=environment, check=True
        )

    theirs = np.load(setup.made("timm-inputs", save_timms) / "x.npy", mmap_mode="r")
    ours = evaluation_inputs(True, folder)
    apart = max(np.abs(mine - other).max() for mine, other in zip(ours, theirs, strict=True))
    findings = [f"inputs differ by {apart:.1e} at most"]
    for name in MODELS:
        model = (
            timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
        )

        @torch.inference_mode()
        def scores(inputs, rows, model=model):
            parts = np.array_split(rows, max(len(rows) // 8, 1))
            return torch.cat([model(torch.from_numpy(inputs[part])) for part in parts])

        mine = scores(ours, np.arange(len(ours)))
        # Inputs this close can only change a close call, so the closest tenth is run again.
        best = mine.topk(2).values
        margins, close = (best[:, 0] - best[:, 1]).topk(len(mine) // 10, largest=False)
        other = scores(theirs, close.numpy())
        right = (mine.argmax(1) == torch.arange(len(mine)) % CLASSES).sum()
        findings.append(
            f"{name} has {right} of {len(mine)} right; of its {len(close)} closest calls "
            f"{(other.argmax(1) == mine[close].argmax(1)).sum()} agree, their scores move by "
            f"{(other - mine[close]).abs().max():.1e} at most, and the others win by "
            f"{margins.max():.2f} or more"
        )
    return "; ".join(findings)


JOBS = [
    race("classic", classic),
    race("a2", timm_recipe(7, 0.1, 0, interpolation="random")),
    race("deit", timm_recipe(9, 0.8, 0.1, interpolation="bicubic", re_prob=0.25, re_mode="pixel")),
    race("dino", dino),
    race("cifar", cifar),
    race("cifar-files", partial(cifar, from_files=True)),
    race("accelerate", accelerate),
    race("own", own),
    race("own-new-workers", partial(own, persistent_workers=False)),
    race("own-needs-pixels", partial(own, needs_pixels=True)),
    race("own-preset", preset),
    race("own-views", own_views),
    race("own-boxes", own_boxes),
    race("other-thumbnails", thumbnails),
    race("other-opencv", opencv),
    race("other-no-images", no_images, may_need_no_workers=True),
    Measure("dropin-own-first-epoch", first_epoch),
    Measure("dropin-memory", memory(classic, True)),
    Measure("dropin-memory-own", memory(own, True)),
    Measure("dropin-memory-pytorch", memory(own, False)),
    Measure("dropin-top-1", top_1),
]
