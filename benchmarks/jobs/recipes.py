"""Today's recipes against the DataLoader pipelines of their original scripts."""

import numpy as np

from benchmarks.harness import Race, epochs_of
from benchmarks.peers import MEAN, STD

BATCH, VIEWS_BATCH, CIFAR_BATCH = 100, 25, 128
CLASSES, CIFAR_IMAGES = 1000, 10_000


def ours(recipe, batch=BATCH):
    def start(setup):
        import feedline as fl

        files = setup.files()
        data = fl.open(([str(path) for path in files], np.arange(len(files)) % CLASSES))
        return epochs_of(fl.Loader(data, recipe(fl.recipes), batch, True, threads=setup.threads))

    return start


def data_loaders(make):
    """Contestants with as many workers as cores, and with one more.

    `make(setup)` gives the number of samples, what loads one, and the DataLoader's other options.
    """

    def contestant(extra):
        def start(setup):
            import torch

            count, load, options = make(setup)

            class Samples(torch.utils.data.Dataset):
                def __len__(self):
                    return count

                def __getitem__(self, i):
                    return load(i), i % CLASSES

            workers = {"num_workers": setup.threads + extra, "persistent_workers": True}
            loader = torch.utils.data.DataLoader(Samples(), shuffle=True, **workers, **options)
            return lambda: sum(len(labels) for _, labels in loader)

        return start

    return {"DataLoader": contestant(0), "DataLoader, one more worker": contestant(1)}


def from_files(setup, transform, **options):
    from PIL import Image

    files = setup.files()
    return len(files), lambda i: transform(Image.open(files[i]).convert("RGB")), options


def with_timm(level, mixup, smoothing, **options):
    """Mixing is done in the workers, so that it shares the same cores."""

    def make(setup):
        from timm.data import Mixup, create_transform
        from torch.utils.data import default_collate

        policy = f"rand-m{level}-mstd0.5-inc1"
        transform = create_transform(224, True, auto_augment=policy, **options)
        mix = Mixup(mixup, 1.0, label_smoothing=smoothing, num_classes=CLASSES)
        return from_files(
            setup, transform, batch_size=BATCH, collate_fn=lambda rows: mix(*default_collate(rows))
        )

    return make


def dino_views():
    from torchvision import transforms as T

    from feedline.torch import PillowBlur, Views

    def view(size, scale, blur_chance, solarize_chance=0):
        return T.Compose(
            [
                T.RandomResizedCrop(size, scale, interpolation=T.InterpolationMode.BICUBIC),
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                T.RandomGrayscale(0.2),
                T.RandomApply([PillowBlur()], blur_chance),
                *[T.RandomSolarize(128, solarize_chance)] * bool(solarize_chance),
                T.ToTensor(),
                T.Normalize(MEAN, STD),
            ]
        )

    local = [view(96, (0.05, 0.4), 0.5)] * 8
    return Views(view(224, (0.4, 1), 1), view(224, (0.4, 1), 0.1, 0.2), *local)


def dino(setup):
    return from_files(setup, dino_views(), batch_size=VIEWS_BATCH)


def small_images():
    return np.random.default_rng(0).integers(0, 256, (CIFAR_IMAGES, 32, 32, 3), np.uint8)


def our_cifar(setup):
    import feedline as fl

    data = fl.open((small_images(), np.arange(CIFAR_IMAGES) % 10))
    return epochs_of(
        fl.Loader(data, fl.recipes.cifar(True), CIFAR_BATCH, True, threads=setup.threads)
    )


def cifar(setup):
    from PIL import Image
    from torchvision import transforms as T

    images = small_images()
    steps = [T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
    transform = T.Compose(steps)
    return len(images), lambda i: transform(Image.fromarray(images[i])), {"batch_size": CIFAR_BATCH}


JOBS = [
    Race(
        "recipe-a2",
        ours(lambda recipes: recipes.timm_a2(True)),
        data_loaders(with_timm(7, 0.1, 0, interpolation="random")),
    ),
    Race(
        "recipe-deit",
        ours(lambda recipes: recipes.deit(True)),
        data_loaders(
            with_timm(9, 0.8, 0.1, interpolation="bicubic", re_prob=0.25, re_mode="pixel")
        ),
    ),
    Race("recipe-dino", ours(lambda recipes: recipes.dino(), VIEWS_BATCH), data_loaders(dino)),
    Race("recipe-cifar", our_cifar, data_loaders(cifar)),
]
