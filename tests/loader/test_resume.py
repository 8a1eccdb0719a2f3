import json
import pickle
import sys
from functools import cache
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.images import noise
from tests.support.loaders import AUGMENTING, dealt_back, flat, steps_of, tiny_dataset

dataset_of = cache(tiny_dataset)


def loader(batch_size=4, state=None, data=None, **options):
    made = fl.Loader(data or dataset_of(14), AUGMENTING, batch_size, **{"shuffle": True, **options})
    if state is not None:
        made.load_state_dict(json.loads(json.dumps(state)))
    return made


def epoch(number):
    fresh = loader()
    fresh.set_epoch(number)
    return steps_of(fresh)


def state_after(steps, first_epoch=0, **options):
    running = loader(**options)
    running.set_epoch(first_epoch)
    assert len(list(islice(running, steps))) == steps
    return running.state_dict()


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    count=st.integers(1, 30),
    before=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    after=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    stop=st.integers(0, 9),
    epochs=st.integers(1, 3),
    threads=st.integers(1, 3),
    weighted=st.booleans(),
    repeats=st.sampled_from([1, 3]),
)
def test_a_resume_loses_and_repeats_nothing(
    count, before, after, stop, epochs, threads, weighted, repeats
):
    data = dataset_of(count).weighted(np.arange(count) + 1) if weighted else dataset_of(count)
    options = {"data": data, "epochs": epochs, "repeats": repeats}
    world, size = before
    first = [loader(size, shard=(rank, world), **options) for rank in range(world)]
    head = dealt_back([steps_of(islice(rank, min(stop, len(rank)))) for rank in first])
    state = first[0].state_dict()
    assert all(rank.state_dict() == state for rank in first)

    world, size = after
    second = [
        loader(size, state, shard=(r, world), threads=threads, **options) for r in range(world)
    ]
    tail, following = (dealt_back([steps_of(rank) for rank in second]) for _ in range(2))
    unbroken = loader(before[0] * before[1], **options)
    expected = steps_of(unbroken)
    assert flat(head + tail) == flat(expected)
    assert world * size != before[0] * before[1] or head + tail == expected
    assert flat(following) == flat(steps_of(unbroken))


def test_a_pass_takes_its_epoch_at_the_first_next():
    running = loader()
    iter(running)
    waiting = iter(running)
    running.set_epoch(3)
    assert steps_of(waiting) == epoch(3) != epoch(4) == steps_of(running)


def test_an_abandoned_pass_is_saved_where_it_stopped_but_not_continued_unasked():
    running = loader()
    next(iter(running))
    assert steps_of(loader(state=running.state_dict())) == epoch(0)[1:]
    assert steps_of(running) == epoch(1)


def test_a_state_after_the_last_batch_has_nothing_left_of_its_epoch():
    state = state_after(4, first_epoch=2)
    assert (state["epoch"], state["position"]) == (2, 14)
    for set_to, passes in ((None, [[], epoch(3)]), (2, [[], epoch(3)]), (3, [epoch(3), epoch(4)])):
        resumed = loader(state=state)
        if set_to is not None:
            resumed.set_epoch(set_to)
        assert [steps_of(resumed), steps_of(resumed)] == passes


def test_a_state_after_a_finished_pass_starts_the_next():
    running = loader()
    list(running)
    assert steps_of(loader(state=running.state_dict())) == epoch(1)


def test_set_epoch_keeps_a_restored_position_in_that_epoch_once():
    state, resumed = state_after(1, first_epoch=2), loader()
    resumed.set_epoch(7)
    resumed.load_state_dict(state)
    for number in range(3):  # as a script that skips its finished epochs does
        resumed.sampler.set_epoch(number)
    assert resumed.state_dict() == state
    assert steps_of(resumed) == epoch(2)[1:]
    resumed.set_epoch(2)
    assert steps_of(resumed) == epoch(2)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("sets_the_epoch", [False, True])
@pytest.mark.parametrize("epochs", [1, None])
def test_a_peek_keeps_a_restored_position(steps, sets_the_epoch, epochs):
    resumed = loader(state=state_after(steps, first_epoch=2), epochs=epochs)
    left_open = iter(resumed)
    assert steps_of([next(left_open)]) == steps_of([next(iter(resumed))])
    if sets_the_epoch:
        resumed.set_epoch(2)
    rest = flat(epoch(2)[steps:])
    assert flat(steps_of(islice(resumed, 9)))[: len(rest)] == rest


def test_a_restored_pass_that_gave_two_batches_is_not_begun_again():
    resumed = loader(state=state_after(1))
    assert steps_of(islice(resumed, 2)) == epoch(0)[1:3]
    assert steps_of(resumed) == epoch(1)


def test_a_pass_of_several_epochs_resumes_at_any_length():
    everything = flat([*epoch(0), *epoch(1), *epoch(2), *epoch(3)])
    state = state_after(5, epochs=None)
    assert flat(steps_of(islice(loader(state=state, epochs=None), 9))) == everything[20:]
    for epochs, stop in ((3, 42), (1, 28)):
        resumed = loader(state=state, epochs=epochs)
        resumed.set_epoch(state["epoch"])
        assert flat(steps_of(resumed)) == everything[20:stop]


def test_an_epochs_end_in_a_longer_pass_is_not_repeated_by_a_shorter_one():
    state = state_after(7, epochs=None)
    resumed = loader(state=state)
    resumed.set_epoch(state["epoch"])
    assert [steps_of(resumed), steps_of(resumed)] == [[], epoch(2)]


def test_any_number_of_epochs_can_be_asked_for():
    assert steps_of(islice(loader(epochs=sys.maxsize), 3)) == epoch(0)[:3]


def test_an_endless_loader_does_not_repeat_the_epochs_of_an_abandoned_pass():
    running = loader(epochs=None)
    list(islice(running, 5))
    assert running
    assert steps_of(islice(running, 3)) == epoch(2)[:3]


def test_a_batch_of_skipped_samples_is_not_delivered_but_is_passed():
    options = {"data": tiny_dataset(8, bad={2, 3}), "shuffle": False, "on_error": "skip"}
    running = loader(2, **options)
    assert [batch["index"].tolist() for batch in islice(running, 2)] == [[0, 1], [4, 5]]
    assert [b["index"].tolist() for b in loader(2, running.state_dict(), **options)] == [[6, 7]]


def test_a_batch_that_raised_was_not_delivered():
    running = loader(2, data=tiny_dataset(8, bad={5}), shuffle=False)
    with pytest.raises(fl.SampleError):
        list(running)
    assert running.state_dict()["position"] == 4


def test_the_saved_seed_is_taken_and_said(caplog):
    assert steps_of(loader(state=state_after(1), seed=5)) == epoch(0)[1:]
    assert "saved seed 0, not 5" in caplog.text


def test_a_pickled_loader_goes_on_as_the_original_would():
    original = loader(state=state_after(1), shard="auto")
    copy = pickle.loads(pickle.dumps(original))
    assert steps_of(copy) == epoch(0)[1:]
    running = iter(original)
    next(running), next(running)
    assert steps_of(pickle.loads(pickle.dumps(original))) == epoch(1)


class Billion:
    def __init__(self):
        self.read = []

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        self.read.append(index)
        return noise(20, 24, seed=index), 0


def test_a_resume_among_a_billion_replays_nothing():
    source = Billion()
    options = {"data": fl.open(source), "threads": 1}
    state = loader(**options).state_dict() | {"epoch": 5, "first_epoch": 5, "position": 10**9 - 6}
    source.read.clear()
    delivered = [index for index, _ in flat(steps_of(loader(state=state, **options)))]
    assert sorted(delivered) == sorted(source.read)
    assert len(delivered) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"data": dataset_of(15)}, "of 14 samples, and this has 15"),
        (lambda: {"data": dataset_of(14)[::-1]}, "other names, labels, weights or order"),
        (lambda: {"data": dataset_of(14).balanced()}, "other names, labels, weights or order"),
        (lambda: {"shuffle": False}, "saved with shuffle=True"),
        (lambda: {"repeats": 3}, "saved with repeats=1"),
    ],
)
def test_a_state_of_another_order_is_refused_with_the_reason(options, message):
    with pytest.raises(fl.ConfigError, match=message):
        loader(state=state_after(1), **options())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade"),
        ({"version": None}, "not a loader's state"),
        ({"position": -1}, "'position' is -1"),
        ({"seed": "0"}, "'seed' is '0'"),
        ({"position": 15}, "cannot be reached"),
        ({"first_epoch": 1}, "cannot be reached"),
        ({"epoch": 10**30}, "cannot be reached"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    with pytest.raises(fl.ConfigError, match=message):
        loader(state=state_after(1) | change)
