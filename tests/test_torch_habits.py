import inspect

import numpy as np
import pytest

import feedline as fl
from feedline import torch_habits
from feedline import transforms as T
from tests.support.images import write_photos
from tests.support.loaders import tiny_dataset


@pytest.mark.parametrize(
    ("code", "ours"),
    [
        ("T.ToTensor()", "T.ToDtype('float32', scale=True)"),
        ("T.ToImage()", "device='cpu'"),
        ("fl.DataLoader", "feedline.torch.DataLoader"),
        ("data.class_to_idx", "dataset.classes"),
        ("data.targets", "dataset.labels"),
    ],
)
def test_a_missing_name_gives_ours(code, ours):
    with pytest.raises(AttributeError) as raised:
        eval(code, {"fl": fl, "T": T, "data": tiny_dataset(2)})
    assert ours in str(raised.value)


@pytest.mark.parametrize(
    ("code", "ours"),
    [
        ("fl.Loader(data, [], 2, num_workers=4, pin_memory=True)", "threads=.*device='cuda'"),
        ("fl.Loader(data, [], 2, sampler=None)", "shard='auto'"),
        ("fl.Loader(data, batch_size=2)", "steps before batch_size"),
        ("fl.Loader(data, 2, shuffle=True)", "steps before batch_size"),
        ("fl.Loader([(0, 0)], [], 2)", "feedline.torch.DataLoader"),
        ("fl.open(folder, transform=T.Resize(8))", "Give transforms to the loader"),
        ("T.Compose([T.Resize(8)])(bytes(9))", "cannot be called on an image. Give transforms"),
    ],
)
def test_a_wrong_argument_gives_ours(code, ours, tmp_path):
    write_photos(tmp_path, 2)
    with pytest.raises(fl.ConfigError, match=ours):
        eval(code, {"fl": fl, "T": T, "data": tiny_dataset(2), "folder": tmp_path})


def test_importing_a_missing_name_gives_ours():
    with pytest.raises(ImportError, match=r"T\.ToDtype"):
        from feedline.transforms import Resize, ToTensor  # noqa: F401
    with pytest.raises(ImportError, match=r"feedline\.torch\.DataLoader"):
        from feedline import DataLoader  # noqa: F401
    assert not hasattr(T, "ToTensor")


def test_other_mistakes_get_pythons_errors():
    with pytest.raises(AttributeError, match=r"has no attribute 'Rezise'$"):
        _ = T.Rezise
    with pytest.raises(AttributeError, match=r"has no attribute 'lables'$"):
        _ = tiny_dataset(2).lables
    with pytest.raises(TypeError, match="shufle"):
        fl.Loader(tiny_dataset(2), steps=[], batch_size=2, shufle=True)


def test_no_advice_is_about_a_name_that_exists():
    assert not torch_habits.TRANSFORMS.keys() & vars(T).keys()
    assert not torch_habits.DATASET.keys() & dir(tiny_dataset(2))


def test_every_argument_of_pytorchs_loader_is_taken_or_explained():
    data = pytest.importorskip("torch.utils.data")
    theirs, ours = (inspect.signature(kind).parameters for kind in (data.DataLoader, fl.Loader))
    for name in theirs.keys() - ours.keys():
        with pytest.raises(fl.ConfigError, match=f"no {name}="):
            fl.Loader(tiny_dataset(2), [], 2, **{name: None})


def test_the_advice_for_to_tensor_gives_its_values():
    data = fl.open([np.full((2, 2, 3), 51, np.uint8)])
    for step in (T.ToDtype("float32", scale=True), T.Normalize([0] * 3, [1] * 3)):
        np.testing.assert_allclose(next(iter(fl.Loader(data, [step], 1)))["image"], 0.2, 1e-6)
