import math
from collections import Counter

import numpy as np
import pytest

from feedline.order.sampling import Order


def epochs_of(order, epochs, seed=0):
    return order.at(seed, 0, np.arange(epochs * order.count))[0].reshape(epochs, order.count)


def assert_fits(observed, expected, freedom=None):
    """Chi-squared within 4.5 deviations either way: too even is as wrong as uneven."""
    freedom = freedom or np.size(observed) - 1
    statistic = ((observed - expected) ** 2 / expected).sum()
    assert abs(statistic - freedom) < 4.5 * math.sqrt(2 * freedom)


@pytest.mark.parametrize("count", [1, 2, 3, 255, 256, 257, 1024, 1025, 70_001])
def test_each_epoch_is_a_permutation(count):
    assert (np.sort(epochs_of(Order(count, True), 3)) == np.arange(count)).all()


def test_every_arrangement_of_a_small_set_is_equally_likely():
    seen = Counter(map(bytes, epochs_of(Order(5, True), 12_000).astype(np.uint8)))
    assert len(seen) == 120
    assert_fits(np.array(list(seen.values())), 100)


@pytest.mark.parametrize("count", [30, 256, 300])
def test_places_and_neighbours_are_even(count):
    epochs = epochs_of(Order(count, True), 10 * count)
    cells = np.bincount((epochs + count * np.arange(count)).ravel())
    assert_fits(cells, 10, count * (count - 1))
    pairs = np.bincount((epochs[:, :-1] * count + epochs[:, 1:]).ravel(), minlength=count**2)
    assert_fits(pairs.reshape(count, count)[~np.eye(count, dtype=bool)], 10)


def test_neighbouring_seeds_and_epochs_are_unrelated():
    order = Order(2000, True)
    runs = np.concatenate([epochs_of(order, 4, seed) for seed in range(4)])
    assert np.abs(np.corrcoef(runs) - np.eye(16)).max() < 4.5 / math.sqrt(2000)


def test_a_billion_samples_are_mixed_anywhere_in_the_epoch():
    count = 10**9
    indices, keys = Order(count, True).at(0, 89, np.arange(count - 100_000, count))
    assert len(set(indices)) == len(set(keys)) == 100_000
    assert_fits(np.bincount(indices // 10**6), 100)
    assert_fits(np.bincount(np.diff(indices) % 1000), 100)


def test_weights_set_the_proportions():
    weights = np.arange(200.0) % 7
    weights[-1] = 0
    drawn = np.bincount(epochs_of(Order(200, True, weights=weights), 500).ravel(), minlength=200)
    assert not drawn[weights == 0].any()
    assert_fits(drawn[weights > 0], (weights / weights.sum() * 100_000)[weights > 0])


@pytest.mark.parametrize("same_draws", [False, True])
def test_repeats_are_adjacent_with_draws_of_their_own(same_draws):
    indices, keys = Order(20, True, repeats=3, same_draws=same_draws).at(0, 4, np.arange(20))
    assert indices.tolist() == Order(20, True).at(0, 4, np.arange(7))[0].repeat(3)[:20].tolist()
    assert len(set(keys)) == 20


def test_same_draws_follow_the_sample():
    indices, keys = Order(20, True, same_draws=True).at(0, 0, np.arange(60))
    assert len(set(zip(indices, keys, strict=True))) == len(set(keys)) == 20
