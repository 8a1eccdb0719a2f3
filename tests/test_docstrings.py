"""Every public name documents its arguments, and has an example that runs."""

import enum
import inspect
import re
from importlib.util import find_spec
from pkgutil import resolve_name

import numpy as np
import pytest

import feedline as fl
from tests.support.annotations import write_coco
from tests.support.docstrings import run_example, section
from tests.support.images import encoded, photo
from tests.support.masks import regions
from tests.support.shards import write


def public(prefix, owner):
    """The classes and functions of a module or a class, named as `resolve_name` takes them."""
    return [
        prefix + name
        for name, member in inspect.getmembers(owner)
        if not name.startswith("_") and (inspect.isfunction(member) or inspect.isclass(member))
    ]


WRITER = "feedline.tensorboard:SummaryWriter"
# These names need frameworks, which their modules or their examples import.
NEEDS = {
    "feedline.jax:Loader": ["jax"],
    "feedline.keras:PyDataset": ["keras", "jax"],
    "feedline.keras:SetEpoch": ["keras", "jax"],
    "feedline.ray:read": ["ray"],
    "feedline.recipes:for_model": ["torchvision"],
    "feedline.timm:create_loader": ["timm"],
    "feedline.torch:DataLoader": ["torchvision"],
    "feedline.torch:PillowBlur": ["torchvision"],
    "feedline.torch:Views": ["torchvision"],
    "feedline.torch:install": ["torch"],
    **{WRITER + x: ["tensorboard"] for x in ("", ".batch", ".close", ".distortions", ".images")},
}
NAMES = {
    *public("feedline:", fl),
    *public("feedline:Dataset.", fl.Dataset),
    *public("feedline:Loader.", fl.Loader),
    *public("feedline.recipes:", fl.recipes),
    *public("feedline.transforms:", fl.transforms),
    *NEEDS,
} - {  # Only the loader and Accelerate call these.
    "feedline:Dataset.layer_key",
    "feedline:Dataset.samples",
    "feedline:Loader.collate_fn",
}
# These take all the arguments of another, and document only those that they add.
STAND_INS = {
    "feedline.jax:Loader": "feedline:Loader",
    "feedline.timm:create_loader": "timm.data:create_loader",
    "feedline.torch:DataLoader": "torch.utils.data:DataLoader",
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("docstrings")
    for i, folder in enumerate(["photos/cat", "photos/dog", "photos/fox", "digits/10"] * 2):
        write(root / folder / f"{i}.jpg", encoded(photo(90 + i, 120, i)))
    write_coco(root / "coco")
    write(root / "scenes/images/a.jpg", encoded(photo(40, 60)))
    write(root / "scenes/masks/a.png", encoded(regions(40, 60), "PNG"))
    write(root / "DIV2K/LR/a.png", encoded(photo(64, 70), "PNG"))
    write(root / "DIV2K/HR/a.png", encoded(photo(256, 280), "PNG"))
    return root


@pytest.fixture
def thing(name, world, monkeypatch):
    if missing := [module for module in NEEDS.get(name, ()) if not find_spec(module)]:
        pytest.skip(f"{missing[0]} is not installed")
    monkeypatch.chdir(world)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(world / "keras"))
    return resolve_name(name)


def arguments_of(thing):
    if isinstance(thing, enum.EnumType):
        return []
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if is_error and "__init__" not in vars(thing):
        return []  # It takes a message, as any exception does.
    return [name for name in inspect.signature(thing).parameters if name != "self"]


@pytest.mark.parametrize("name", sorted(NAMES))
def test_exactly_the_arguments_are_documented(name, thing):
    expected = [] if thing is fl.Dataset else arguments_of(thing)  # Only `open` makes datasets.
    if name in STAND_INS:
        theirs = [*arguments_of(resolve_name(STAND_INS[name])), "options"]
        expected = [argument for argument in expected if argument not in theirs]
    assert re.findall(r"^\**(\w+): ", section(thing, "Args"), re.MULTILINE) == expected


def readers_own(name):
    """The variables that an example leaves to its reader."""
    if name.startswith(f"{WRITER}."):
        return {"writer": resolve_name(WRITER)("logs"), "batch": {"image": photo(8, 9)[None]}}
    if name.startswith("feedline.keras:"):
        import keras

        model = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return {"model": model}
    found = {"boxes": np.ones((1, 4)), "labels": np.zeros(1), "scores": np.ones(1)}
    return {"detect": lambda images: [found] * len(images)}


# Ray would start a cluster of its own here, so tests/test_ray.py runs that example.
@pytest.mark.parametrize("name", sorted(NAMES - {"feedline.ray:read"}))
def test_the_example_runs(name, thing, monkeypatch):
    if name == "feedline.torch:install":  # This undoes its change to PyTorch after the test.
        loader = resolve_name("torch.utils.data:DataLoader")
        monkeypatch.setattr(loader, "_get_iterator", loader._get_iterator)
    made = run_example(thing, **readers_own(name))
    if "writer" in made:
        made["writer"].close()
    # An example that stops at a loader, or at its steps, must be able to give a batch.
    if "loader" in made:
        assert next(iter(made["loader"]))
    elif "steps" in made:
        data = made["data"] if "data" in made else fl.open("photos")
        assert next(iter(fl.Loader(data, made["steps"], 2)))
