"""The order of `shuffle="shards"`, which needs only the number of samples in each shard.

An epoch is made in three steps, and each is a pure function of the seed:

1. The shards are shuffled and laid end to end. Each node gets one stretch of that line, exactly as
   long as the number of samples that its ranks take. So only a shard at a border has two readers.
2. A window moves along the stretch, a quarter of its width at a time. Each place where it stops is
   a *round*. A shard gives an equal share of its samples to every round in which it is inside.
3. The samples of a round are shuffled.

If a job is resumed on other nodes, what the old nodes had left is laid end to end and dealt again.
Saved loader states rely on these results never changing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64

from feedline.jit.kernel import brief_entry
from feedline.jit.memory import pointer
from feedline.order.random import fold
from feedline.order.sampling import permuted

_SHARDS, _WITHIN_SHARD, _WITHIN_ROUND = range(3, 6)  # the streams after those of `sampling`
_STEPS_A_WINDOW = 4


def stride_of(window: int) -> int:
    """How many shards leave the window, and how many enter it, between two rounds."""
    return -(-window // _STEPS_A_WINDOW)


class Deal(NamedTuple):
    """Says which node takes each position of an epoch, from `start` on.

    Position `p` goes to rank `(p + phase) % world`, and a node has consecutive ranks.
    """

    start: int
    phase: int
    world: int
    ranks_per_node: int

    @property
    def nodes(self) -> np.ndarray:
        return np.arange(self.world // self.ranks_per_node)

    def node_at(self, positions: np.ndarray) -> np.ndarray:
        return (positions + self.phase) % self.world // self.ranks_per_node

    def taken(self, nodes: np.ndarray, before: np.ndarray | int) -> np.ndarray:
        """How many positions these nodes have taken, from `start` up to `before`."""

        def since_zero(position: np.ndarray | int) -> np.ndarray:
            turns, rest = np.divmod(position + self.phase, self.world)
            each = self.ranks_per_node
            return turns * each + np.clip(rest - nodes * each, 0, each)

        return since_zero(before) - since_zero(self.start)


class WindowedEpoch:
    """One epoch's order. `starts` has each shard's first index, and then the number of samples."""

    def __init__(
        self, starts: np.ndarray, window: int, seed: int, epoch: int, deals: Sequence[Deal]
    ) -> None:
        self._starts, self._window, self._deals = starts, window, deals
        self._seed, self._epoch, self._count = seed, epoch, int(starts[-1])
        filled = np.flatnonzero(np.diff(starts))
        self._line = filled[self._shuffled(_SHARDS, 0, np.arange(len(filled)), len(filled))]
        self._line_starts = _starts_of(np.diff(starts)[self._line])
        self._node_starts = [_starts_of(deal.taken(deal.nodes, self._count)) for deal in deals]
        self._stretches: dict[int, _Stretch] = {}

    def indices(self, positions: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        """The sample at each position.

        With `draws`, a number in [0, 1) for each position, it is a random sample of the same round.
        """
        indices = np.empty(len(positions), np.int64)
        nodes, offsets = self._first_dealt(positions)
        for node in np.unique(nodes).tolist():
            stretch = self._stretch(node)
            rounds = np.where(nodes == node, stretch.round_at(offsets), -1)
            for number in np.unique(rounds[rounds >= 0]).tolist():
                rows = np.flatnonzero(rounds == number)
                start, stop = stretch.round_starts[number : number + 2]
                if draws is None:
                    name, size = node << 32 | number, stop - start
                    slots = self._shuffled(_WITHIN_ROUND, name, offsets[rows] - start, size)
                else:
                    slots = (draws[rows] * (stop - start)).astype(np.int64)
                shards, turns = stretch.in_round(number, slots)
                first, sizes = self._starts[shards], self._starts[shards + 1] - self._starts[shards]
                indices[rows] = first + self._shuffled(_WITHIN_SHARD, shards, turns, sizes)
        return indices

    def window_at(self, position: int) -> list[int]:
        """The shards of the round that has this position, oldest first."""
        nodes, offsets = self._first_dealt(np.array([position]))
        stretch = self._stretch(int(nodes[0]))
        return stretch.shards[stretch.inside(int(stretch.round_at(offsets)[0]))].tolist()

    def _first_dealt(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The node that each position's sample was first dealt to, and its turn on that node."""
        nodes, offsets = np.zeros((2, len(positions)), np.int64)
        for number in reversed(range(len(self._deals))):
            deal, later = self._deals[number], np.zeros(len(positions), bool)
            if number + 1 < len(self._deals):
                stop = self._deals[number + 1].start
                later = positions >= stop
                done = deal.taken(deal.nodes, stop)
                left_starts = self._node_starts[number] - _starts_of(done)
                along = self._node_starts[number + 1][nodes[later]] + offsets[later]
                nodes[later] = owners = _part_at(left_starts, along)
                offsets[later] = along - left_starts[owners] + done[owners]
            own = (positions >= deal.start) & ~later
            nodes[own] = deal.node_at(positions[own])
            offsets[own] = deal.taken(nodes[own], positions[own])
        return nodes, offsets

    def _stretch(self, node: int) -> "_Stretch":
        if node not in self._stretches:
            start, stop = self._node_starts[0][node : node + 2]
            first, last = _part_at(self._line_starts, np.array([start, stop - 1]))
            edges = self._line_starts[first : last + 2]
            own = np.clip(edges, start, stop)
            self._stretches[node] = _Stretch(
                self._line[first : last + 1], (own - edges)[:-1], np.diff(own), self._window
            )
        return self._stretches[node]

    def _shuffled(
        self, stream: int, names: np.ndarray | int, slots: np.ndarray, sizes: np.ndarray | int
    ) -> np.ndarray:
        """Where each slot goes in the shuffle that has its name and size."""
        table = np.empty((3, len(slots)), np.int64)
        table[0], table[1], table[2] = slots, names, sizes
        _shuffle_slots(self._seed, stream, self._epoch, table, len(slots))
        return table[0]


class _Stretch:
    """One node's shards. Of each it takes `counts` samples, after the first `skipped`."""

    def __init__(
        self, shards: np.ndarray, skipped: np.ndarray, counts: np.ndarray, window: int
    ) -> None:
        self.shards, self._skipped, self._counts = shards, skipped, counts
        self._window, self._stride = window, stride_of(window)
        rounds = 1 + -(-max(len(shards) - window, 0) // self._stride)
        places = np.arange(len(shards))
        self._first_round = np.maximum((places - window) // self._stride + 1, 0)
        self._lives = np.minimum(places // self._stride, rounds - 1) - self._first_round + 1
        sizes = np.zeros(rounds, np.int64)
        for age in range(int(self._lives.max())):
            alive = age < self._lives
            share = counts * (age + 1) // self._lives - counts * age // self._lives
            np.add.at(sizes, self._first_round[alive] + age, share[alive])
        self.round_starts = _starts_of(sizes)

    def round_at(self, offsets: np.ndarray) -> np.ndarray:
        return _part_at(self.round_starts, offsets)

    def inside(self, number: int) -> slice:
        """The shards that are in the window during this round."""
        return slice(number * self._stride, number * self._stride + self._window)

    def in_round(self, number: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each slot of the unshuffled round, its shard and its turn in that shard's shuffle."""
        inside = self.inside(number)
        counts, lives = self._counts[inside], self._lives[inside]
        ages = number - self._first_round[inside]
        given = counts * ages // lives  # to earlier rounds
        starts = _starts_of(counts * (ages + 1) // lives - given)
        owners = _part_at(starts, slots)
        turns = (self._skipped[inside] + given)[owners] + slots - starts[owners]
        return self.shards[inside][owners], turns


class WindowedPass:
    """The epochs of one pass, whose places count from the start of `first_epoch`.

    `deal` is how its ranks take those places. `earlier` are the deals of a saved state, for the
    epoch in which the pass starts.
    """

    def __init__(
        self,
        starts: np.ndarray,
        window: int,
        seed: int,
        first_epoch: int,
        deal: Deal,
        earlier: Sequence[Deal] = (),
    ) -> None:
        self._starts, self._window, self._seed = starts, window, seed
        self._first_epoch, self._deal, self._earlier = first_epoch, deal, list(earlier)
        self._count = int(starts[-1])
        self._epochs: dict[int, WindowedEpoch] = {}

    def deals(self, epoch: int) -> list[Deal]:
        """How the positions of this epoch are dealt. The last deal is this pass's."""
        offset = (epoch - self._first_epoch) * self._count
        deal = self._deal._replace(start=0, phase=(self._deal.phase + offset) % self._deal.world)
        resumed_at = self._deal.start - offset
        earlier = [old for old in self._earlier if old.start < resumed_at]
        if not earlier:
            return [deal]
        if earlier[-1]._replace(start=0) == deal:
            return earlier
        return [*earlier, deal._replace(start=resumed_at)]

    def deals_before(self, first_epoch: int, deal: Deal) -> list[Deal]:
        """The earlier deals for a pass that takes this one up where `deal` starts, if it does."""
        if first_epoch != self._first_epoch or deal.start < self._deal.start:
            return []
        return self.deals(first_epoch + deal.start // self._count)

    def indices(self, places: np.ndarray, draws: np.ndarray | None = None) -> np.ndarray:
        """See `WindowedEpoch.indices`."""
        later, positions = np.divmod(places, self._count)
        indices = np.empty(len(places), np.int64)
        for number in np.unique(later).tolist():
            rows = later == number
            own_draws = None if draws is None else draws[rows]
            indices[rows] = self._epoch(number).indices(positions[rows], own_draws)
        return indices

    def window_at(self, place: int) -> list[int]:
        later, position = divmod(place, self._count)
        return self._epoch(later).window_at(position)

    def _epoch(self, later: int) -> WindowedEpoch:
        if later not in self._epochs:
            epoch = self._first_epoch + later
            self._epochs = {n: kept for n, kept in self._epochs.items() if abs(n - later) < 3}
            self._epochs[later] = WindowedEpoch(
                self._starts, self._window, self._seed, epoch, self.deals(epoch)
            )
        return self._epochs[later]


def _starts_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _part_at(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The part that holds each offset, which is never an empty one."""
    return np.searchsorted(starts, offsets, "right") - 1


@brief_entry
def _shuffle_slots(seed: int, stream: int, epoch: int, table: int, length: int) -> int:
    """`table` has three rows: slots, which are replaced, and their shuffles' names and sizes."""
    key, cells = fold(fold(seed, stream), epoch), pointer(table, int64)
    for i in range(length):
        cells[i] = permuted(fold(key, cells[length + i]), cells[i], cells[2 * length + i])
    return 0
