# ruff: noqa: E402
"""A batch's memory is used again, but never while anything can still read it."""

import gc
import multiprocessing
import os
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors

from feedline.torch import DataLoader
from feedline.torch.deferred import memory
from feedline.torch.deferred.pages import shared_block
from tests.support.pytorch import assert_same, compare, loading

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def dataset(paths):
    return loading(paths * 5, v1.CenterCrop(80), v1.ToTensor())


def sent_on(keep):
    """Keeps something of a batch, and then pickles the batch as a queue to a process would."""

    def keep_and_send(batch):
        read = keep(batch)
        ForkingPickler.loads(ForkingPickler.dumps(batch))
        return read

    return keep_and_send


def as_array(batch):
    array = batch.numpy()
    return lambda: torch.from_numpy(array)


def as_capsule(batch):
    capsule = torch.utils.dlpack.to_dlpack(batch)
    return lambda: torch.from_dlpack(capsule)


def as_storage(batch):
    storage, shape = batch.untyped_storage(), batch.shape
    return lambda: torch.empty(0).set_(storage).view(shape)


def for_backward(batch):
    weights = torch.ones_like(batch, requires_grad=True)
    loss = (weights * batch).sum()
    return lambda: torch.autograd.grad(loss, weights)[0]


# Each takes a batch, and gives a function that reads it later.
KEEPERS = [
    lambda batch: batch[:].clone,
    lambda batch: tv_tensors.Image(batch).as_subclass(torch.Tensor).clone,
    as_array,
    as_capsule,
    as_storage,
    for_backward,
]


@pytest.mark.parametrize("workers", [0, 1])
def test_whatever_is_kept_of_a_batch_never_changes(dataset, workers):
    keepers, wanted = [*KEEPERS, *map(sent_on, KEEPERS)], [*data.DataLoader(dataset, 2)]
    batches = iter(DataLoader(dataset, 2, num_workers=workers))
    readers = [keep(next(batches)) for keep in keepers]
    gc.collect()
    for batch in batches:
        batch.zero_()
    assert_same([read() for read in readers], wanted[: len(readers)])


@pytest.mark.parametrize("forks", [False, True])
def test_a_worker_needs_few_segments(dataset, forks):
    """A script forks while it holds a batch whenever its validation loader starts workers."""

    def collate(samples):
        return torch.stack(samples), len(memory._shared)

    wanted = iter(data.DataLoader(dataset, 2))
    for batch, segments in DataLoader(dataset, 2, num_workers=1, collate_fn=collate):
        assert_same(batch, next(wanted))
        assert segments < 8
        if forks:
            os.waitpid(os.fork() or os._exit(0), 0)


def test_segments_are_used_again(dataset, monkeypatch):
    made, allocate = multiprocessing.Value("i", 0), torch.UntypedStorage._new_shared

    def counted(size):
        made.value += 1
        return allocate(size)

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", counted)
    assert sum(1 for _ in DataLoader(dataset, 2, num_workers=1)) == 30
    assert 0 < made.value < 8


@pytest.mark.parametrize("strategy", sorted(torch.multiprocessing.get_all_sharing_strategies()))
def test_batches_of_several_huge_pages_arrive_whole(paths, strategy):
    dataset = loading(paths * 2, v1.CenterCrop(400), v1.ToTensor())
    options = {"worker_init_fn": lambda _: torch.multiprocessing.set_sharing_strategy(strategy)}
    ours = DataLoader(dataset, 3, num_workers=1, **options)
    # Each is dropped in turn, so that its memory is used again.
    for mine, theirs in zip(ours, data.DataLoader(dataset, 3), strict=True):
        assert_same(mine, theirs)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_shared_block_leaves_no_file_or_mapping_behind():
    def held():
        files = [os.path.realpath(file) for file in Path("/proc/self/fd").iterdir()]
        return f"{files} {Path('/proc/self/maps').read_text()}".count("memfd:feedline")

    gc.collect()
    before = held()
    block, sendable = shared_block(9 << 20, 5 << 20)
    block[:] = np.arange(len(block)) % 251
    assert np.array_equal(sendable.numpy(), block) and held() > before
    del block, sendable
    assert held() == before


def test_small_tensors_keep_their_views_and_need_no_shared_memory(dataset):
    def with_boxes(samples):
        boxes = torch.arange(24.0).view(6, 4)
        marked = tv_tensors.BoundingBoxes(boxes.clone(), format="XYXY", canvas_size=(9, 9))
        return torch.stack(samples), boxes, boxes[2:].t(), marked, boxes[:0].clone(), boxes > 3

    loaders = DataLoader, data.DataLoader
    ours, theirs = (
        next(iter(kind(dataset, 2, num_workers=1, collate_fn=with_boxes))) for kind in loaders
    )
    for batch in ours, theirs:
        batch[2].neg_()
    assert_same(ours, theirs)
    assert ours[2].stride() == theirs[2].stride() and not ours[1].is_shared()


def test_a_batch_that_the_script_allocates_keeps_its_values_and_its_views(dataset):
    def padded(samples):
        batch = torch.zeros(2, 99, 99, 3).permute(0, 3, 1, 2)
        batch[..., :80, :80] = torch.stack(samples)
        return batch, batch[1]

    loaders = DataLoader, data.DataLoader
    options = {"num_workers": 1, "collate_fn": padded}
    for ours, theirs in zip(*(kind(dataset, 2, **options) for kind in loaders), strict=True):
        assert ours[0].stride() == theirs[0].stride()
        for _, view in ours, theirs:
            view.neg_()
        assert_same(ours, theirs)


def test_tensors_of_one_array_may_start_together_and_differ_in_length(paths):
    def collate(samples):
        array = np.stack(samples)
        return torch.from_numpy(array[:1]), torch.from_numpy(array)

    dataset = loading(paths[:4], v1.CenterCrop(80), v1.ToTensor())
    compare(dataset, 4, num_workers=1, collate_fn=collate)


def test_a_script_may_keep_every_batch(paths):
    compare(loading(paths * 7, v1.CenterCrop(80), v1.ToTensor()), num_workers=1)


def test_a_forked_child_keeps_its_batch(dataset):
    context, wanted = multiprocessing.get_context("fork"), [*data.DataLoader(dataset, 2)]
    batches = iter(DataLoader(dataset, 2, num_workers=1))
    finished, held = context.Event(), [next(batches), next(batches)][1:]

    def check():
        finished.wait()
        assert (abs(held[0].numpy() - wanted[1].numpy()) < 1e-6).all()

    child = context.Process(target=check)
    child.start()
    held.clear()
    for _ in batches:
        pass
    finished.set()
    child.join()
    assert child.exitcode == 0


def test_a_lack_of_shared_memory_reaches_the_loop(dataset, monkeypatch):
    def full(size):
        raise RuntimeError("No space left on device")

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    with pytest.raises(RuntimeError, match="No space"):
        next(iter(DataLoader(dataset, 2, num_workers=1)))
