"""How far a loader has come, and where its next pass starts."""

from typing import NamedTuple

_ENDLESS = 1 << 62


class Position(NamedTuple):
    first_epoch: int  # of the pass
    delivered: int = 0  # places of the global order since then, by all ranks together


class Progress:
    """`current` is what a saved state says. It stays where an abandoned pass stopped."""

    def __init__(self, count: int, epochs: int | None) -> None:
        self._count, self._epochs = count, epochs
        self.places = min(epochs * count, _ENDLESS) if epochs else _ENDLESS  # in a whole pass
        self.current = self._upcoming = Position(0)
        self._restored: Position | None = None

    def set_epoch(self, epoch: int) -> None:
        self.current = self._upcoming = Position(epoch)
        if restored := self._restored:
            first, delivered = restored
            if first <= epoch <= first + min(delivered, self.places - 1) // self._count:
                self.current = self._upcoming = restored

    def restore(self, position: Position) -> None:
        first, delivered = position
        if self._epochs and delivered > self.places:  # saved by a loader with longer passes
            passes = (delivered - 1) // self.places  # an epoch's end stays in that epoch
            first, delivered = first + passes * self._epochs, delivered - passes * self.places
        self.current = self._upcoming = self._restored = Position(first, delivered)

    def begin_pass(self) -> Position:
        start, self._restored = self._upcoming, None
        self.current, self._upcoming = start, Position(start.first_epoch + (self._epochs or 1))
        return start

    def deliver(self, position: Position) -> None:
        self.current = position
        if self._epochs is None:  # a later pass must not repeat the epochs that this one reached
            reached = position.first_epoch + (position.delivered - 1) // self._count
            self._upcoming = max(self._upcoming, Position(reached + 1))

    def end_pass(self) -> None:
        self.current = self._upcoming
