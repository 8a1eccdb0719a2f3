"""Epochs in which the samples of each step, on all ranks together, belong to one group.

Each group keeps the order that its samples have in the ordinary epoch, and is cut into steps from
its start. So the number of samples that each group has given says all that has been delivered,
whatever the size of the steps was.

Saved loader states rely on these results never changing.
"""

from typing import NamedTuple

import numpy as np

from feedline.order.sampling import Order

_PLACES_AT_ONCE = 1 << 18


class Steps(NamedTuple):
    """Some steps in their order. Each is a run of places in the epoch's list by group."""

    starts: np.ndarray
    stops: np.ndarray
    runs: np.ndarray  # which of the epoch's runs, and so which count of `taken`, each is cut from


class GroupedOrder:
    """An `Order` without repeats, and the number of each sample's group."""

    def __init__(self, order: Order, groups: np.ndarray, weights: np.ndarray | None) -> None:
        """`groups` counts from 0. `weights` are those that the order follows, if any."""
        self.order, self.groups = order, groups
        self.counts = np.bincount(groups)
        self.draws = None if weights is None else _DrawsInGroups(groups, weights)
        # Weighted draws never use a group up, so their epoch is one run of places.
        self.run_lengths = self.counts if weights is None else np.array([order.count])

    def step_count(self, step_size: int, drop_last: bool) -> int:
        """The number of steps in any whole epoch."""
        whole, rest = np.divmod(self.run_lengths, step_size)
        return int(whole.sum()) + (0 if drop_last else int(np.count_nonzero(rest)))


class GroupedEpoch:
    """One epoch of a `GroupedOrder`. It holds 8 bytes for each sample."""

    def __init__(self, grouped: GroupedOrder, seed: int, number: int) -> None:
        self._grouped, self._seed, self._number = grouped, seed, number
        self._places = np.arange(grouped.order.count)  # of the ordinary epoch, listed by group
        if grouped.draws is None:
            parts = np.array_split(self._places, len(self._places) // _PLACES_AT_ONCE + 1)
            groups = [grouped.groups[grouped.order.at(seed, number, part)[0]] for part in parts]
            self._places = np.argsort(np.concatenate(groups), kind="stable")

    def steps(self, step_size: int, taken: np.ndarray) -> Steps:
        """The steps that are left once each run has given as many samples as `taken` says."""
        ends = np.cumsum(self._grouped.run_lengths)
        firsts = ends - self._grouped.run_lengths + taken
        own = [np.arange(first, end, step_size) for first, end in zip(firsts, ends, strict=True)]
        starts, runs = np.concatenate(own), np.repeat(np.arange(len(own)), [*map(len, own)])
        stops = np.minimum(starts + step_size, ends[runs])
        # A step takes the turn of one of its samples. If that were always the first or the last,
        # the small groups would all come at the start of an epoch or at its end.
        chosen = starts
        if self._grouped.order.shuffle:
            chosen = starts + self._random(self._places[starts]) % (stops - starts)
        turns = np.argsort(self._places[chosen])
        return Steps(starts[turns], stops[turns], runs[turns])

    def rows(self, start: int, listed: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """The group of the step from `start`, and the indices and keys at some of its places."""
        order, groups, draws = self._grouped.order, self._grouped.groups, self._grouped.draws
        places = self._places[np.append(start, listed)]
        indices, keys = order.at(self._seed, self._number, places)
        group = int(groups[indices[0]])
        if draws is None:
            return group, indices[1:], keys[1:]
        # The first place has drawn the group by its weight, and each row now draws within that.
        indices = draws.within(group, self._random(places[1:]) / (1 << 53))
        unshuffled = Order(order.count, same_draws=order.same_draws)
        return group, indices, unshuffled.keys_of(self._seed, self._number, places[1:], indices)

    def _random(self, places: np.ndarray) -> np.ndarray:
        """53 random bits for each place, which no step's draws are made from."""
        keys = Order(self._grouped.order.count).at(~self._seed, self._number, places)[1]
        return keys & (1 << 53) - 1


class _DrawsInGroups:
    """Draws samples from one group at a time, in proportion to their weights."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray) -> None:
        by_group = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        self._members = [members[weights[members] > 0] for members in by_group]
        self._totals = [np.cumsum(weights[members]) for members in self._members]

    def within(self, group: int, shares: np.ndarray) -> np.ndarray:
        totals = self._totals[group]
        return self._members[group][np.searchsorted(totals[:-1], shares * totals[-1], "right")]
