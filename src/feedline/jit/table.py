"""Entry points that kernels call by number, each compiled when it is first needed."""

from collections.abc import Callable

import numpy as np
from numba import int64

from feedline.jit import status
from feedline.jit.kernel import EntryPoint, address_of, inlined
from feedline.jit.memory import call, compare_swap, load

_EMPTY, _WANTED = 0, 1


@inlined
def dispatch(table: int, slot: int, arguments: tuple[int, ...]) -> int:
    """Calls a slot of a `KernelTable`. If it is empty, asks for it and returns UNCOMPILED."""
    function = load(table + 8 * slot, int64)
    if function in (_EMPTY, _WANTED):
        compare_swap(table + 8 * slot, _EMPTY, _WANTED)
        return status.UNCOMPILED
    return call(function, arguments)


class KernelTable:
    """The addresses of entry points, by slot. `entry_for` gives the entry point of a slot."""

    def __init__(self, size: int, entry_for: Callable[[int], EntryPoint]) -> None:
        self._slots = np.zeros(size, np.int64)
        self._entry_for = entry_for
        self.address = address_of(self._slots)

    @property
    def filled(self) -> int:
        """The number of slots that are filled or asked for."""
        return int(np.count_nonzero(self._slots))

    def fill(self) -> None:
        """Compiles or loads the slots that kernels have asked for."""
        for slot, function in enumerate(self._slots.tolist()):
            if function == _WANTED:
                self._slots[slot] = self._entry_for(slot).address
