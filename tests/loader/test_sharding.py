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
    assert not first[0]["image"].any()
    assert [[error.index for error in rank.errors] for rank in ranks] == [[0, 2, 8], []]
    assert [(rank.stats.samples, rank.stats.skipped) for rank in ranks] == [(2, 3), (4, 0)]
    assert caplog.text.count("False in batch['valid']") == 1


def test_a_batch_of_failures_has_the_shapes_of_the_other_ranks():
    items = [
        {"image": noise(9, 7) if i % 2 else b"junk", "label": 1, "box": np.ones(4), "text": "a"}
        for i in range(4)
    ]
    data = fl.open(UserList(items), fields=["box", "text"])
    ranks = [fl.Loader(data, [], 2, shard=(rank, 2), on_error="skip") for rank in range(2)]
    (failed,), (loaded,) = ranks
    assert (failed.pop("index").tolist(), failed.pop("text")) == ([0, 2], ["", ""])
    assert failed.keys() == {"image", "label", "box", "valid"}
    for name, values in failed.items():
        np.testing.assert_array_equal(values, np.zeros_like(loaded[name]), strict=True)
    assert (ranks[0].stats.batches, ranks[0].stats.samples, ranks[0].stats.skipped) == (1, 0, 2)


def test_a_skipped_rows_fields_are_empty_values_of_their_kind():
    items = [
        {"image": noise(9, 7) if i else b"junk", "boxes": np.ones((i, 4)), "about": {"tags": "a"}}
        for i in range(3)
    ]
    data = fl.open(UserList(items), fields=["boxes", "about"])
    (batch,) = fl.Loader(data, [], 3, pad=True, on_error="skip")
    assert [boxes.shape for boxes in batch["boxes"]] == [(0, 4), (1, 4), (2, 4)]
    assert [about["tags"] for about in batch["about"]] == ["", "a", "a"]


@pytest.mark.parametrize("first", [[], [T.CenterCrop(12)]], ids=["any size", "one size"])
def test_mixing_passes_over_skipped_samples_even_if_a_batch_has_no_other(first):
    steps = [*first, T.MixUp(), T.CenterCrop(8), T.Normalize([0.5], [0.5])]
    dtype = "bfloat16" if find_spec("ml_dtypes") else "float16"
    data, options = tiny_dataset(4, bad={0, 1, 2}), {"on_error": "skip", "dtype": dtype}
    batches = list(fl.Loader(data, steps, 2, pad=True, **options))
    for batch, valid in zip(batches, ([False, False], [False, True]), strict=True):
        assert (batch["image"].shape, batch["label"].shape) == ((2, 3, 8, 8), (2, 4))
        assert batch["image"].any(axis=(1, 2, 3)).tolist() == batch["valid"].tolist() == valid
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
