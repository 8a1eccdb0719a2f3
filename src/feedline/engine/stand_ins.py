"""Batches that have to be delivered, although none of their samples loaded."""

from dataclasses import replace

import numpy as np

from feedline.engine.assembly import Result, emptied
from feedline.engine.engine import Engine
from feedline.errors import DataError
from feedline.runtime.request import BatchRequest
from feedline.type_hints import Batch

_TRIES = 64  # samples, spread over the dataset


def stand_in(result: Result, engine: Engine) -> Batch:
    """A batch of the same size, whose rows all hold a sample that loads, and are not valid."""
    batch = _batch_that_loads(result.request, engine)
    if batch is None:
        first = engine.dataset.key(int(result.request.indices[0]))
        raise DataError(
            f"No sample of the batch that starts with {first} can be loaded, and nor can any of "
            f"the {min(_TRIES, len(engine.dataset))} that were tried in its place. See "
            "loader.errors, and remove the bad files from the dataset."
        )
    return batch | {"valid": ~batch["valid"]}


def zeros_in_shape(result: Result, engine: Engine) -> Batch:
    """The result's batch. If that lacks a shape, zeros in the shape of a sample that loads."""
    batch = result.batch
    objects = {"objects": batch["objects"]} if engine.schema.objects else {}
    if not (result.all_failed and _is_shapeless({n: batch[n] for n in batch.keys() - objects})):
        return batch
    if (model := _batch_that_loads(result.request, engine)) is None:
        return batch
    return engine.output.each_value(model, _zeroed) | {"index": batch["index"]} | objects


def _batch_that_loads(request: BatchRequest, engine: Engine) -> Batch | None:
    """The search starts from the request, so that no one sample stands in for all that fail."""
    count = len(engine.dataset)
    spread = np.unique(np.linspace(1, count, _TRIES).astype(np.int64))
    for index in (request.indices.flat[0] + spread) % count:
        indices, valid = np.full_like(request.indices, index), np.ones(len(request.keys), bool)
        # A mosaic is made without partners, since one of those may be what failed.
        absent = np.full((len(valid), 1), -1) if engine.pipeline.tiling else None
        other = replace(request, indices=indices, valid=valid, sources=None, partners=absent)
        (trial,) = engine.run_now([other])
        if not trial.errors:
            return trial.batch
    return None


def _is_shapeless(values: object) -> bool:
    if isinstance(values, dict):
        return any(map(_is_shapeless, values.values()))
    if isinstance(values, list):
        return not values or any(map(_is_shapeless, values))
    return values is None or 0 in getattr(values, "shape", ())


def _zeroed(values: object) -> object:
    return [*map(emptied, values)] if isinstance(values, list) else np.zeros_like(values)
