"""A script with its own DataLoader or create_loader, and the same script with ours."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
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
    options = {"num_workers": workers, "persistent_workers": True, **options}
    return DataLoader(dataset, batch, shuffle=True, **options)


def composed(*geometry):
    from torchvision import transforms as T

    return T.Compose([*geometry, T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)])


def classic(setup, ours, workers, between=(), **options):
    from torchvision import datasets, transforms

    transform = composed(transforms.RandomResizedCrop(224), *between)
    folder = datasets.ImageFolder(class_folders(setup), transform)
    return data_loader(ours, folder, BATCH, workers, **options)


def dino(setup, ours, workers):
    from torchvision import datasets

    folder = datasets.ImageFolder(class_folders(setup), dino_views())
    return data_loader(ours, folder, VIEWS_BATCH, workers)


def unknown(image):
    return image


def accelerate(setup, ours, workers):
    from accelerate import Accelerator

    return Accelerator(cpu=True).prepare(classic(setup, ours, workers))


def cifar(setup, ours, workers, from_files=False, between=(), batch=CIFAR_BATCH):
    from torchvision import datasets, transforms

    transform = composed(transforms.RandomCrop(32, 4), *between)
    if from_files:
        return data_loader(
            ours, datasets.ImageFolder(small_files(setup), transform), batch, workers
        )
    data = datasets.CIFAR10.__new__(datasets.CIFAR10)  # without its download
    data.data = small_images()[: 100 * batch]
    data.targets = [number % 10 for number in range(len(data.data))]
    data.transform, data.target_transform = transform, None
    return data_loader(ours, data, batch, workers)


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


def race(name, make):
    def contestant(ours, extra=0):
        def start(setup):
            loader = make(setup, ours, setup.threads + extra)
            return lambda: sum(len(labels) for _, labels in loader)

        return start

    peers = {"DataLoader": contestant(False), "DataLoader, one more worker": contestant(False, 1)}
    return Race(f"dropin-{name}", contestant(True), peers)


def memory(ours):
    """Batches on their way from a worker are in no process's map, so /dev/shm is counted whole."""

    def megabytes():
        import psutil

        me, kilobytes = psutil.Process(), 0
        for process in me, *me.children():
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            sizes = dict(line.split()[:2] for line in lines)
            kilobytes += int(sizes["Pss:"]) - int(sizes["Pss_Shmem:"])
        return kilobytes / 1e3 + shutil.disk_usage("/dev/shm").used / 1e6

    def measure(setup):
        others = shutil.disk_usage("/dev/shm").used / 1e6
        loader, eager, full = classic(setup, ours, setup.threads), 0, 0
        for _ in loader:
            eager = max(eager, megabytes() - others)
        for number, _ in enumerate(loader):
            time.sleep(_FILLING_SECONDS * (number == 2))
            full = max(full, megabytes() - others)
        return f"{eager:.0f} MB if batches are taken at once, and {full:.0f} once they queue up"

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
    race("unknown", partial(classic, between=[unknown])),
    race("unknown-new-workers", partial(classic, between=[unknown], persistent_workers=False)),
    race("unknown-cifar", partial(cifar, between=[unknown])),
    race("unknown-cifar-16", partial(cifar, between=[unknown], batch=16)),
    race("unknown-cifar-files-4", partial(cifar, from_files=True, between=[unknown], batch=4)),
    race("unknown-cifar-singly", partial(cifar, between=[unknown], batch=1)),
    Measure("dropin-memory", memory(True)),
    Measure("dropin-memory-pytorch", memory(False)),
    Measure("dropin-top-1", top_1),
]
