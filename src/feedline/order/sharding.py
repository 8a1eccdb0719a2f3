"""Which places of the global order go into each batch of a rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_BLOCK_ROWS = 1 << 12  # looked up together, since each call may wait for the GIL


class Shard(NamedTuple):
    """One rank's part of the data, out of `world` parts."""

    rank: int
    world: int


class Block(NamedTuple):
    """Consecutive batches of one rank. The arrays have a row for each batch."""

    places: np.ndarray
    valid: np.ndarray  # False for padding, which repeats the last place
    ends: list[int]  # how far all ranks together have come after each batch


@dataclass(frozen=True)
class BatchSchedule:
    """The places from `start` to `stop`, a global batch at a time.

    The places of a global batch are dealt to the ranks in turn. That puts a sample's repeats on
    different ranks, and spreads a short last batch evenly. All ranks get the same number of
    batches, of the same sizes.
    """

    start: int
    stop: int
    batch_size: int
    shard: Shard
    drop_last: bool = False
    pad: bool = False  # whether to pad the last batch to `batch_size`
    # Gives each rank consecutive places of a short last batch, so a gather has the padding last.
    padding_last: bool = False

    def __len__(self) -> int:
        whole, rest = divmod(self.stop - self.start, self.step_size)
        return whole + (rest > 0 and not self.drop_last)

    @property
    def step_size(self) -> int:
        """The rows of a whole batch, on all ranks together."""
        return self.batch_size * self.shard.world

    @property
    def real_rows_when_padded(self) -> int:
        """The samples in the last batch over all ranks, if it has padding. Otherwise 0."""
        rest = (self.stop - self.start) % self.step_size
        return rest if not self.drop_last and (self.pad or rest % self.shard.world) else 0

    @property
    def last_own_place(self) -> int:
        """This rank's last place, or the very last one if it has none."""
        first, last = self.start + self.shard.rank, self.stop - 1
        return last - (last - first) % self.shard.world if first <= last else last

    def blocks(self) -> Iterator[Block]:
        size = self.batch_size
        world = self.shard.world
        whole, rest = divmod(self.stop - self.start, size * world)
        together = max(_BLOCK_ROWS // size, 1)
        for batch in range(0, whole, together):
            yield self._block(self.start + batch * size * world, min(together, whole - batch), size)
        if rest and not self.drop_last:
            rows = size if self.pad else -(-rest // world)
            yield self._block(self.stop - rest, 1, rows, in_runs=self.padding_last)

    def _block(self, first: int, batches: int, rows: int, in_runs: bool = False) -> Block:
        rank, world = self.shard
        own = np.arange(batches * rows).reshape(batches, rows)
        places = own + (first + rank * rows) if in_runs else own * world + (first + rank)
        ends = [min(first + (batch + 1) * rows * world, self.stop) for batch in range(batches)]
        return Block(np.minimum(places, self.stop - 1), places < self.stop, ends)
