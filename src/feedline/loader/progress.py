"""How far a loader has come, and where its next pass starts."""

from typing import NamedTuple

from feedline.type_hints import Batch

_ENDLESS = 1 << 62
# A loop may take every batch by `next(iter(loader))`, and must not get the same one for ever.
_MOST_PEEKS = 3


class Position(NamedTuple):
    """How far a pass has come."""

    first_epoch: int  # of the pass
    delivered: int = 0  # places of the global order since then, by all ranks together


# A batch, and the position that a state should have once the loop has been given that batch.
TrackedBatch = tuple[Batch, Position]


class Progress:
    """Tracks the position that a saved state records, and where the next pass starts.

    `current` is the saved position. It stays where an abandoned pass stopped.

    A pass that is left after at most one batch is a peek, as in `next(iter(loader))`. The next pass
    starts where the peek did if going on would lose a restored position, or put this rank an epoch
    ahead of the others.
    """

    def __init__(self, count: int, epochs: int | None) -> None:
        self._count, self._epochs = count, epochs
        self.places = min(epochs * count, _ENDLESS) if epochs else _ENDLESS  # in a whole pass
        self.current = self._upcoming = Position(0)
        self._restored: Position | None = None
        self._peeked_at: Position | None = None
        self._peeks = 0  # in a row
        self._passes_are_numbered = False

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of an epoch, or to the restored position if that lies in it."""
        self._move_to(Position(epoch))
        if restored := self._restored:
            first, delivered = restored
            if first <= epoch <= first + min(delivered, self.places - 1) // self._count:
                self._move_to(restored)

    def set_pass(self, number: int, places: float) -> None:
        """Moves to a pass by its number, for a trainer that counts passes and not epochs.

        `places` is how far that trainer follows an endless pass before it leaves.
        """
        if self._epochs or not number:
            self.set_epoch(number * (self._epochs or 1))
        elif self._passes_are_numbered or self._restored:
            self._move_to(self.current)
        elif places < _ENDLESS:  # Lightning restores no state if it was saved at an epoch's end
            self._move_to(Position(0, number * int(places)))
        else:
            self.set_epoch(number)
        self._passes_are_numbered = True

    def restore(self, position: Position) -> None:
        first, delivered = position
        if self._epochs and delivered > self.places:  # saved by a loader with longer passes
            passes = (delivered - 1) // self.places  # an epoch's end stays in that epoch
            first, delivered = first + passes * self._epochs, delivered - passes * self.places
        self._restored = Position(first, delivered)
        self._move_to(self._restored)

    def skip(self, places: int) -> None:
        """Starts the next pass this far from its beginning, even if a position was restored."""
        first, delivered = self.next_start()
        if delivered == self.places > places:  # the restored pass was over, so the next is meant
            first += self._epochs or 1
        self.restore(Position(first, min(places, self.places)))

    def begin_pass(self, sharded: bool) -> Position:
        start = self.current = self.next_start()
        self._upcoming = Position(start.first_epoch + (self._epochs or 1))
        self._peeked_at = start if sharded or start == self._restored else None
        self._peeks += 1
        if self._peeks > _MOST_PEEKS:
            self._peeked_at = self._restored = None
        return start

    def deliver(self, position: Position, taken: int) -> None:
        """Notes that a batch was given out. `taken` counts the pass's batches, with this one."""
        self.current = position
        if taken == 2:
            self._count_pass()
        if self._epochs is None:  # a later pass must not repeat the epochs that this one reached
            reached = position.first_epoch + (position.delivered - 1) // self._count
            self._upcoming = max(self._upcoming, Position(reached + 1))

    def end_pass(self) -> None:
        self._count_pass()
        self.current = self._upcoming

    def next_start(self) -> Position:
        return self._upcoming if self._peeked_at is None else self._peeked_at

    def _move_to(self, position: Position) -> None:
        self.current = self._upcoming = position
        self._peeked_at, self._peeks = None, 0

    def _count_pass(self) -> None:
        """Notes that the pass is more than a peek."""
        self._peeked_at = self._restored = None
        self._peeks = 0
