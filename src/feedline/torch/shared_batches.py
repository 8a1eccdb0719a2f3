"""Images go from a worker process to the loop in shared memory that is used again.

PyTorch makes new shared memory for each batch, and fresh pages cost more than decoding does.
"""

import os
from collections import deque
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

import numpy as np
import torch

_ALIGNMENT = 64  # and the size of a segment's header, whose first byte is its state
_FREE, _LENT, _GIVEN_UP = range(3)
_MOST_SEGMENTS, _MOST_SPARE = 16, 2

_Forms = list[tuple[tuple[int, ...], np.dtype]]  # the shape and type of each view

_sent: deque[torch.Tensor] = deque(maxlen=_MOST_SEGMENTS)  # this worker's segments
_forks = 0


class SharedBatch(list):
    """A worker's `[images, targets]`, which a queue delivers as a plain list.

    Its shared memory is taken at once, because the sending thread could not report a shortage.
    """

    def __init__(self, images: torch.Tensor | list[torch.Tensor], targets: object) -> None:
        super().__init__([images, targets])
        self.views = [*images] if isinstance(images, list) else [images]
        self.segment = _take(_ALIGNMENT + sum(_padded(view.nbytes) for view in self.views))


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _take(size: int) -> torch.Tensor:
    spare = []
    for _ in range(len(_sent)):  # the sending thread may be adding to them
        segment = _sent.popleft()
        if (state := segment.numpy()[0]) == _LENT:
            _sent.append(segment)
        elif state == _FREE and len(segment) >= size:
            spare.append(segment)
    _sent.extend(spare[1 : 1 + _MOST_SPARE])
    return spare[0] if spare else torch.empty(size, dtype=torch.uint8, device="cpu").share_memory_()


def _arrays(memory: np.ndarray, forms: _Forms) -> list[np.ndarray]:
    arrays, start = [], _ALIGNMENT
    for shape, dtype in forms:
        arrays.append(np.ndarray(shape, dtype, memory, start))
        start += _padded(arrays[-1].nbytes)
    return arrays


def _send(batch: SharedBatch) -> tuple[Callable[..., object], tuple[object, ...]]:
    several = isinstance(batch[0], list)
    if [*map(id, batch[0] if several else batch[:1])] != [*map(id, batch.views)]:
        return list, ([*batch],)  # code around the collate_fn has replaced them
    views, memory = [view.numpy() for view in batch.views], batch.segment.numpy()
    forms = [(view.shape, view.dtype) for view in views]
    for target, view in zip(_arrays(memory, forms), views, strict=True):
        target[...] = view
    memory[0] = _LENT
    _sent.append(batch.segment)
    return _receive, (batch.segment, forms, several, batch[1:])


def _receive(
    segment: torch.Tensor, forms: _Forms, several: bool, rest: list[object]
) -> list[object]:
    views = [*map(torch.from_numpy, _arrays(np.asarray(_Loan(segment)), forms))]
    return [views if several else views[0], *rest]


class _Loan:
    """The base object of a received batch, which frees the segment when the last view is gone.

    After a fork the segment is given up instead, since another process may still be using it.
    """

    def __init__(self, segment: torch.Tensor) -> None:
        self._memory, self._forks = segment.numpy(), _forks
        self.__array_interface__ = self._memory.__array_interface__

    def __del__(self) -> None:
        self._memory[0] = _FREE if self._forks == _forks else _GIVEN_UP


def _count_fork() -> None:
    global _forks
    _forks += 1


ForkingPickler.register(SharedBatch, _send)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
