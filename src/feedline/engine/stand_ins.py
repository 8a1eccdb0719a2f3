"""A batch that has to be delivered, although none of its samples loaded."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.assembly import BatchRequest, Result, emptied
from feedline.engine.engine import Engine
from feedline.errors import DataError

_TRIES = 64  # samples, spread over the dataset


def stand_in(result: Result, engine: Engine) -> dict[str, Any]:
    """A batch of the same size, whose rows all hold a sample that loads, and are not valid."""
    batch = _sound_batch(result.request, engine)
    if batch is None:
        first = engine.dataset.key(int(result.request.indices[0]))
        raise DataError(
            f"No sample of the batch that starts with {first} can be loaded, and nor can any of "
            f"the {min(_TRIES, len(engine.dataset))} that were tried in its place. See "
            "loader.errors, and remove the bad files from the dataset."
        )
    return batch | {"valid": ~batch["valid"]}


def zeros_in_shape(result: Result, engine: Engine) -> dict[str, Any]:
    """The result's batch; or, if it lacks a shape, zeros in that of a sample which does load."""
    batch = result.batch
    if result.all_failed and _shapeless(batch) and (sound := _sound_batch(result.request, engine)):
        zeros = {name: _zeroed(name, values) for name, values in sound.items()}
        return zeros | {"index": batch["index"]}
    return batch


def _sound_batch(request: BatchRequest, engine: Engine) -> dict[str, Any] | None:
    """The search starts from the request, so that no one sample stands in for all that fail."""
    count, counted = len(engine.dataset), replace(engine.stats)
    spread = np.unique(np.linspace(1, count, _TRIES).astype(np.int64))
    try:
        for index in (request.indices[0] + spread) % count:
            indices = np.full_like(request.indices, index)
            same = BatchRequest(indices, request.keys, np.ones(len(indices), bool))
            with closing(engine.run([same])) as results:
                trial = next(results)
            if not trial.errors:
                return trial.batch
    finally:
        # The trials are not delivered, but a fallback to the CPU during one lasts.
        counted.gpu, counted.gpu_fallback = engine.stats.gpu, engine.stats.gpu_fallback
        vars(engine.stats).update(vars(counted))
    return None


def _shapeless(values: Any) -> bool:
    if isinstance(values, dict):
        return any(map(_shapeless, values.values()))
    if isinstance(values, list):
        return not values or any(map(_shapeless, values))
    return values is None or 0 in getattr(values, "shape", ())


def _zeroed(name: str, values: Any) -> Any:
    if isinstance(values, list):
        of_views = name in ("image", "mask")
        return [_zeroed(name, value) if of_views else emptied(value) for value in values]
    return np.zeros_like(values)
