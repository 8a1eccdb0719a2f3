# ruff: noqa: E402
"""Batches from the workers of a loader that is made from ours, as Accelerate makes one."""

import multiprocessing

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from feedline.torch import DataLoader
from tests.support.pytorch import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

BATCHES = [[i % 12, 5 * i % 12, 7][: 2 + i % 2] for i in range(40)]


@pytest.fixture
def folder(photos):
    return ImageFolder(photos, v1.Compose([v1.CenterCrop(15), v1.ToTensor()]))


@pytest.fixture
def wanted(folder):
    return [*data.DataLoader(folder, batch_sampler=BATCHES)]


def rebuilt(folder, around=lambda batch: batch):
    ours = DataLoader(folder)

    def collate(samples):
        return around(ours.collate_fn(samples))

    return data.DataLoader(ours.dataset, batch_sampler=BATCHES, num_workers=1, collate_fn=collate)


def test_memory_is_used_again_once_no_view_of_it_is_left(folder, wanted, monkeypatch):
    made, share = multiprocessing.Value("i", 0), torch.Tensor.share_memory_

    def counted(tensor):
        made.value += 1
        return share(tensor)

    monkeypatch.setattr(torch.Tensor, "share_memory_", counted)
    kept = {}
    for number, batch in enumerate(rebuilt(folder)):
        assert_same(batch, wanted[number])
        if number % 10 == 1:
            kept[number] = batch[0][1].numpy()
    assert 0 < made.value < len(BATCHES) / 2
    for number, row in kept.items():
        assert_same(torch.from_numpy(row), wanted[number][0][1])
    assert_same([*rebuilt(folder)], wanted)


def test_a_forked_child_keeps_its_batch(folder, wanted):
    context, batches = multiprocessing.get_context("fork"), iter(rebuilt(folder))
    finished, held = context.Event(), [next(batches), next(batches)][1:]

    def check():
        finished.wait()
        assert (abs(held[0][0].numpy() - wanted[1][0].numpy()) < 1e-6).all()

    child = context.Process(target=check)
    child.start()
    held.clear()
    for _ in batches:
        pass
    finished.set()
    child.join()
    assert child.exitcode == 0


def replace_images(batch):
    batch[0] = batch[0].flip(0).repeat(2, 1, 1, 1)
    return batch


def change_in_place(batch):
    batch[0].neg_().transpose_(1, 3)
    batch.append("more")
    return batch


@pytest.mark.parametrize("around", [replace_images, change_in_place, tuple])
def test_code_around_the_collate_fn_is_honoured(folder, wanted, around):
    assert_same([*rebuilt(folder, around)], [*map(around, wanted)])


def test_a_lack_of_shared_memory_reaches_the_loop(folder, monkeypatch):
    def full(tensor):
        raise RuntimeError("No space left on device")

    monkeypatch.setattr(torch.Tensor, "share_memory_", full)
    with pytest.raises(RuntimeError, match="No space"):
        next(iter(rebuilt(folder)))
