from collections import UserList
from functools import cache
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise
from tests.support.loaders import AUGMENTING, dealt_back, flat, steps_of, tiny_dataset

dataset_of = cache(tiny_dataset)


def loader(dataset, batch_size=4, **options):
    return fl.Loader(dataset, AUGMENTING, batch_size, **options)


def indices(batches):
    return [index for index, _ in flat(steps_of(batches))]


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    count=st.integers(1, 30),
    world=st.integers(1, 5),
    size=st.integers(1, 4),
    epochs=st.integers(1, 3),
    drop_last=st.booleans(),
    pad=st.booleans(),
    sampling=st.sampled_from(["in turn", "shuffled", "weighted", "repeated"]),
)
def test_global_steps_ignore_the_world_size(count, world, size, epochs, drop_last, pad, sampling):
    assume(not drop_last or epochs * count >= world * size)
    data = dataset_of(count)
    data = data.weighted(np.arange(count) + 1) if sampling == "weighted" else data
    options = {"shuffle": sampling != "in turn", "repeats": 3 if sampling == "repeated" else 1}
    options |= {"epochs": epochs, "drop_last": drop_last}
    ranks = [loader(data, size, shard=(r, world), pad=pad, **options) for r in range(world)]
    batches = [list(rank) for rank in ranks]
    assert dealt_back(map(steps_of, batches)) == steps_of(loader(data, size * world, **options))
    (sizes,) = {tuple(len(batch["valid"]) for batch in own) for own in batches}
    assert len(sizes) == len(ranks[0])
    assert set(sizes if pad or drop_last else sizes[:-1]) <= {size}


def test_a_skipped_sample_keeps_its_row_and_every_rank_its_steps(caplog):
    data = tiny_dataset(9, bad={0, 2, 8})
    ranks = [loader(data, 2, shard=(rank, 2), on_error="skip") for rank in range(2)]
    first, second = map(list, ranks)
    assert [b["valid"].tolist() for b in first] == [[False, False], [True, True], [False]]
    assert [b["valid"].tolist() for b in second] == [[True, True], [True, True], [False]]
    assert [[error.index for error in rank.errors] for rank in ranks] == [[0, 2, 8], []]
    assert [(rank.stats.samples, rank.stats.skipped) for rank in ranks] == [(2, 3), (4, 0)]
    assert caplog.text.count("False in batch['valid']") == 1


@pytest.mark.parametrize("options", [{"drop_last": True}, {"shard": (0, 1)}, {"pad": True}])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_skipped_samples_row_is_a_whole_copy_of_a_sound_one(options, device):
    if device:
        pytest.importorskip("torch")
    bad = {0, 2, 4, 5, 6, 7, 8, 9, 10}
    items = [
        {
            "image": b"junk" if i in bad else noise(9, 7, seed=i),
            "mask": noise(9, 7, 0, seed=i),
            "label": i + 1,
            "text": f"t{i}",
            "boxes": np.full((i, 4), i),
        }
        for i in range(12)
    ]
    data = fl.open(UserList(items), fields=["text", "boxes"])
    options = options | {"layout": "HWC", "device": device}
    skipping = fl.Loader(data, [], 4, on_error="skip", **options)
    batches = list(skipping)
    assert [bool(x) for b in batches for x in b["valid"]] == [i not in bad for i in range(12)]
    assert [batches[i]["index"].tolist() for i in (0, 2)] == [[1, 1, 3, 3], [11] * 4]
    for batch in batches:
        for row, index in enumerate(batch["index"].tolist()):
            assert index not in bad
            for name, value in items[index].items():
                np.testing.assert_array_equal(batch[name][row], value)
    assert (skipping.stats.batches, skipping.stats.samples, skipping.stats.skipped) == (3, 3, 9)


def test_a_batch_that_no_sample_can_fill_is_an_error():
    with pytest.raises(fl.DataError, match="image 0 in memory can be loaded"):
        list(loader(tiny_dataset(9, bad=range(9)), pad=True, on_error="skip", max_error_share=1))


@pytest.mark.parametrize("peeks", [1, 2, 3])
def test_a_peek_on_one_rank_leaves_the_parts_exact(peeks):
    ranks = [loader(dataset_of(14), 2, shuffle=True, shard=(rank, 2)) for rank in range(2)]
    whole = loader(dataset_of(14), shuffle=True)
    for _ in range(3):
        for _ in range(peeks):
            next(iter(ranks[0]))
        assert dealt_back(map(steps_of, ranks)) == steps_of(whole)


def test_a_loop_of_nothing_but_peeks_still_moves_on():
    sharded = loader(dataset_of(14), shuffle=True, shard="auto")
    firsts = steps_of(next(iter(sharded)) for _ in range(10))
    assert len(set(map(tuple, firsts))) == 7


@pytest.mark.parametrize("first", [[], [T.CenterCrop(12)]], ids=["any size", "one size"])
def test_mixing_passes_over_skipped_samples_even_if_a_batch_has_no_other(first):
    steps = [*first, T.MixUp(), T.CenterCrop(8), T.Normalize([0.5], [0.5])]
    dtype = "bfloat16" if find_spec("ml_dtypes") else "float16"
    data, options = tiny_dataset(4, bad={0, 1, 2}), {"on_error": "skip", "dtype": dtype}
    batches = list(fl.Loader(data, steps, 2, pad=True, **options))
    for batch, valid in zip(batches, ([False, False], [False, True]), strict=True):
        assert (batch["image"].shape, batch["label"].shape) == ((2, 3, 8, 8), (2, 4))
        assert (batch["valid"].tolist(), batch["index"].tolist()) == (valid, [3, 3])
        np.testing.assert_array_equal(batch["label"], [[0, 0, 0, 1]] * 2)
    np.testing.assert_array_equal(*batches[1]["image"])
    (alone,) = fl.Loader(data, steps, 2, **options)
    np.testing.assert_array_equal(alone["image"], batches[1]["image"][1:])


def test_only_batches_that_may_hold_a_marked_row_have_the_field():
    def marked(**options):
        return "valid" in next(iter(loader(dataset_of(8), **options)))

    assert not any([marked(), marked(shard=None), marked(drop_last=True), marked(on_error="skip")])
    assert all([marked(shard="auto"), marked(pad=True), marked(drop_last=True, on_error="skip")])


def test_a_balanced_set_is_drawn_evenly_only_when_shuffled():
    data = dataset_of(20).map_labels(lambda label: int(label == 0)).balanced()
    assert 0.45 < indices(loader(data, 100, shuffle=True, epochs=100)).count(0) / 2000 < 0.55
    assert indices(loader(data)) == list(range(20))


def test_the_failure_share_is_of_the_ranks_own_part():
    data = tiny_dataset(400, bad=range(0, 60, 2))
    assert len(indices(loader(data, 50, on_error="skip", epochs=3))) == 3 * 370
    with pytest.raises(fl.DataError, match=r"this rank's 200 samples .* max_error_share=0.1"):
        list(loader(data, 50, on_error="skip", shard=(0, 2)))


@pytest.mark.parametrize("options", [{}, {"epochs": None}, {"shard": (1, 2)}, {"repeats": 3}])
def test_a_small_set_with_nothing_to_load_raises(options):
    data = tiny_dataset(9, bad=range(9))
    with pytest.raises(fl.DataError, match="max_error_share"):
        list(islice(loader(data, on_error="skip", shuffle=True, **options), 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": (2, 2)}, "rank 2 of 2"),
        ({"shard": (-1, 2)}, "rank -1 of 2"),
        ({"shard": (0.0, 2)}, "whole numbers"),
        ({"shard": True}, "shard must be 'auto'"),
        ({"shard": "all"}, "shard must be 'auto'"),
        ({"repeats": 3}, "needs shuffle=True"),
        ({"repeats": 0, "shuffle": True}, "1 or more"),
        ({"shard": (0, 3), "drop_last": True}, "no batch of 12"),
    ],
)
def test_bad_arguments_fail_at_construction(options, message):
    with pytest.raises(fl.ConfigError, match=message):
        loader(dataset_of(8), **options)
