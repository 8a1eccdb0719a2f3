"""`install()` and `feedline run`, with loaders that Feedline did not make."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.images import write_photos
from tests.support.launching import finish, reports, start, torchrun

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils.data import DataLoader  # noqa: E402

from feedline.torch import install  # noqa: E402
from tests.torch.unchanged_script import Photos  # noqa: E402

RUN = "-m", "feedline", "run", Path(__file__).with_name("unchanged_script.py")


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    """Thumbnails would be left to Pillow."""
    root = tmp_path_factory.mktemp("large")
    write_photos(root, 12, size=(240, 320))
    return root


@pytest.fixture(autouse=True)
def as_pillow_12():
    """Replaces this folder's fixture, since the reference here is the installed Pillow."""


def test_loaders_made_before_and_subclasses_give_the_same_batches(large_photos, monkeypatch):
    class Own(DataLoader):
        def _get_iterator(self):
            return super()._get_iterator()

    def one_batch(loader):
        torch.manual_seed(0)
        return next(iter(loader))

    monkeypatch.setattr(DataLoader, "_get_iterator", DataLoader._get_iterator)  # undoes install()
    dataset = Photos(large_photos)
    loaders = [kind(dataset, 12, shuffle=True) for kind in (DataLoader, Own)]
    before = one_batch(loaders[0])
    install()
    install()
    assert not before["is_deferred"].any()
    for loader in loaders:
        batch = one_batch(loader)
        assert batch["is_deferred"].all()
        assert torch.equal(batch["pixels"], before["pixels"])
        assert loader.dataset is dataset


@pytest.mark.skipif(
    not all(map(find_spec, ["accelerate", "lightning", "transformers"])), reason="not installed"
)
def test_trainers_under_torchrun_are_sharded_and_fast(large_photos, tmp_path):
    finish(torchrun(2, *RUN, "torchrun", large_photos, tmp_path))
    first, second = reports(tmp_path, 2)
    assert len(first) == 5
    for name, numbers in first.items():
        assert sorted(numbers + second[name]) == [*range(12)], name
    for name in "accelerate", "lightning":
        assert first[f"{name} 0"] != first[f"{name} 1"]


def test_a_spawned_rank_with_spawned_workers_is_fast_and_says_so(large_photos, tmp_path):
    output = finish(start(*RUN, "spawn", large_photos, tmp_path))
    assert reports(tmp_path, 1) == [{"spawned": [*range(12)]}]
    assert output.count("feedline: ") - output.count("compiling kernels") == 1
