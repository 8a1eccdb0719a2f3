"""The order of shuffle="shards"."""

import tracemalloc

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.order.windowed import Deal, WindowedPass

COUNTS = st.lists(st.integers(0, 30), min_size=1, max_size=25).filter(sum)
JOBS = st.tuples(st.integers(1, 5), st.integers(1, 3))  # nodes, and ranks on each
QUICK = settings(deadline=None, derandomize=True, max_examples=80)


def pass_of(counts, window, job, start=0, earlier=(), seed=0):
    world = job[0] * job[1]
    deal = Deal(start, -start % world, world, job[1])
    return WindowedPass(np.cumsum([0, *counts]), window, seed, 0, deal, earlier)


def shards_of(counts, indices):
    return np.searchsorted(np.cumsum(counts), indices, "right")


@QUICK
@given(COUNTS, st.integers(1, 9), JOBS)
def test_each_epoch_has_every_sample_once_and_nodes_share_only_borders(counts, window, job):
    count, order = sum(counts), pass_of(counts, window, job)
    for epoch in range(3):
        places = np.arange(count) + epoch * count
        indices = order.indices(places)
        assert sorted(indices) == list(range(count))
        shards, nodes = shards_of(counts, indices), places % (job[0] * job[1]) // job[1]
        assert len(set(zip(nodes, shards, strict=True))) < np.count_nonzero(counts) + job[0]
        for place, shard in zip(places[::7].tolist(), shards[::7], strict=True):
            assert shard in (inside := order.window_at(place)) and len(inside) <= window


@QUICK
@given(
    COUNTS, st.integers(1, 9), st.lists(st.tuples(JOBS, st.floats(0, 1)), min_size=2, max_size=4)
)
def test_every_sample_comes_once_however_the_nodes_change(counts, window, runs):
    count, start, deals, seen = sum(counts), 0, [], []
    for job, share in [*runs, (runs[0][0], 1)]:
        order, stop = (
            pass_of(counts, window, job, start, deals),
            start + int((count - start) * share),
        )
        seen += order.indices(np.arange(start, stop)).tolist()
        start, deals = stop, order.deals(0)
    assert sorted(seen) == list(range(count))


def test_after_a_change_nodes_fetch_little_more_than_what_is_left():
    counts = [50] * 400
    order = pass_of(counts, 8, (3, 2), 10_000, pass_of(counts, 8, (2, 2)).deals(0))
    places = np.arange(10_000, 20_000)
    shards, nodes = shards_of(counts, order.indices(places)), (places - 10_000) % 6 // 2
    assert len(set(zip(nodes, shards, strict=True))) <= 200 + 8 * (2 + 3)


def test_a_batch_mixes_the_whole_window_and_partners_stay_in_it():
    counts, places = [500] * 100, np.arange(20_000, 20_256)
    order = pass_of(counts, 16, (1, 1))
    assert len(set(shards_of(counts, order.indices(places)))) >= 16
    partners = order.indices(np.full(999, 20_000), np.random.default_rng(0).random(999))
    assert set(shards_of(counts, partners)) == set(order.window_at(20_000))
    other_seed = pass_of(counts, 16, (1, 1), seed=1).indices(places)
    assert not set(order.indices(places)) >= set(other_seed)


def test_the_order_never_changes():
    assert pass_of([3, 0, 5, 4, 2], 2, (2, 1), seed=7).indices(np.arange(14)).tolist() == [
        8,
        0,
        10,
        1,
        12,
        3,
        13,
        2,
        9,
        5,
        11,
        6,
        4,
        7,
    ]


def test_a_billion_samples_need_no_table():
    pass_of([1], 1, (1, 1)).indices(np.arange(1))  # loads the kernel
    tracemalloc.start()
    places = np.arange(4096) * 1024 + 900_000_000
    indices = pass_of([10_000] * 100_000, 16, (128, 8)).indices(places)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(indices)) == 4096 and peak < 20e6
