"""What PyTorch's users write out of habit, and how Feedline spells each."""

import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import ParamSpec

from feedline.errors import ConfigError

_Arguments = ParamSpec("_Arguments")

DROP_IN = "feedline.torch.DataLoader takes PyTorch's own arguments, datasets and transforms."
STEPS = "Give transforms to the loader, as in Loader(dataset, [T.Resize(256), ...], batch_size)."
_FLOATS = "T.ToDtype('float32', scale=True)"
_TENSORS = "Leave it out, and pass device='cpu' or 'cuda' to the loader to get tensors."
_THREADS = "Leave it out: the loader has threads, and no worker processes."
_SAMPLING = (
    "Use shuffle=True for a random order, shard='auto' in place of DistributedSampler, "
    "dataset.weighted(weights) for weighted draws, and dataset[indices] for a subset."
)

PACKAGE = {
    "DataLoader": f"Use feedline.Loader. {DROP_IN}",
    "ImageFolder": "Use feedline.open(folder).",
    "ConcatDataset": "Add the datasets: first + second.",
    "Subset": "Use dataset[indices].",
    "random_split": "Use dataset.split(0.8, 0.2).",
    "DistributedSampler": "Pass shard='auto' to the loader.",
    "WeightedRandomSampler": "Use dataset.weighted(weights), or dataset.balanced().",
}
TRANSFORMS = {
    "ToTensor": (
        "Leave it out before T.Normalize, which takes uint8 and scales it. "
        f"Without that step, use {_FLOATS}."
    ),
    "ConvertImageDtype": f"Use {_FLOATS}.",
    "PILToTensor": _TENSORS,
    "ToImage": _TENSORS,
    "ToPureTensor": _TENSORS,
    "ToPILImage": "Leave it out: the steps already give Pillow's pixels.",
    "RGB": "Leave it out: images are decoded as RGB, unless T.Decode(channels=) says otherwise.",
    "Identity": "Leave it out, or use T.Compose([]).",
    "ClampBoundingBoxes": "Leave it out: every step cuts the boxes to its frame.",
    "functional": "Put a function of an [H, W, C] array in the list of steps.",
    "v2": "feedline.transforms itself has the names and arguments of torchvision's v2.",
} | dict.fromkeys(
    [
        "AugMix", "ElasticTransform", "GaussianNoise", "JPEG", "LinearTransformation",
        "RandomOrder", "RandomPerspective", "RandomResize",
    ],
    f"Put a function of an [H, W, C] array in the list of steps. {DROP_IN}",
)  # fmt: skip
DATASET = {
    "class_to_idx": "Use dataset.classes, which lists the names in label order.",
    "targets": "Use dataset.labels.",
    "imgs": "Use dataset.key(index) for a path, and dataset.labels.",
    "transform": STEPS,
}
OPEN_ARGUMENTS = {
    "transform": STEPS,
    "transforms": STEPS,
    "target_transform": "Use dataset.map_labels(function).",
    "is_valid_file": "Use exclude= for endings of names, or dataset.filter(function).",
    "train": "Use split='train' or split='test'.",
}
_LOADER_ARGUMENTS = {
    "num_workers": "Use threads=, or leave it out to use this process's share of the cores.",
    "pin_memory": "Use device='cuda', which puts batches on the GPU.",
    "pin_memory_device": "Use device='cuda:N', which puts batches on that GPU.",
    "prefetch_factor": "Use prefetch=.",
    "generator": "Use seed=.",
    "worker_init_fn": "Use seed=, which decides every random choice.",
    "sampler": _SAMPLING,
    "batch_sampler": _SAMPLING,
    "collate_fn": "For images of several sizes, end the steps with T.PadBatch or T.ListBatch.",
    "persistent_workers": _THREADS,
    "multiprocessing_context": _THREADS,
    "timeout": _THREADS,
    "in_order": "Leave it out: batches always come in order.",
    "transform": STEPS,
    "transforms": STEPS,
}


def no_attribute(owner: str, name: str, advice: Mapping[str, str]) -> Exception:
    """Python's usual error for a `__getattr__`, followed by our spelling if there is one."""
    message = f"{owner} has no attribute {name!r}"
    if name not in advice:
        return AttributeError(message)
    # `from package import name` would put its own message in place of an AttributeError's.
    asker = sys._getframe(1).f_back
    is_import = asker is not None and asker.f_code.co_name == "_handle_fromlist"
    return (ImportError if is_import else AttributeError)(f"{message}. {advice[name]}")


def explaining_habits(init: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Wraps a loader's `__init__`. Taking `**kwargs` there would hide mistakes from type checks."""

    @wraps(init)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        found = [f"{n}=. {_LOADER_ARGUMENTS[n]}" for n in kwargs if n in _LOADER_ARGUMENTS]
        if found:
            raise ConfigError(f"Loader takes no {' It takes no '.join(found)} {DROP_IN}")
        steps = args[2] if len(args) > 2 else kwargs.get("steps", 0)  # after self and the dataset
        if isinstance(steps, int):
            raise ConfigError(f"Loader needs steps before batch_size, or [] for none. {STEPS}")
        init(*args, **kwargs)

    return checked
