"""A batch that must keep its shape, although none of its samples loaded to show that shape."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.loader.assembly import Request, Result, emptied
from feedline.loader.engine import Engine

_TRIES = 16  # samples, spread over the dataset


def in_shape(result: Result, engine: Engine) -> dict[str, Any]:
    """The result's batch; or, if it lacks a shape, zeros in that of a sample which does load."""
    request, batch = result.request, result.batch
    if request.valid is None or len(result.errors) < request.samples or not _shapeless(batch):
        return batch
    counted = replace(engine.stats)
    for index in np.unique(np.linspace(0, len(engine.dataset) - 1, _TRIES).astype(np.int64)):
        same = Request(
            np.full_like(request.indices, index), request.keys, np.ones_like(request.valid)
        )
        with closing(engine.run([same])) as results:
            trial = next(results)
        if not trial.errors:
            batch = {name: _zeroed(name, values) for name, values in trial.batch.items()}
            batch["index"] = result.batch["index"]
            break
    vars(engine.stats).update(vars(counted))  # the trials are not delivered
    return batch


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
    return values.new_zeros(values.shape) if hasattr(values, "new_zeros") else np.zeros_like(values)
