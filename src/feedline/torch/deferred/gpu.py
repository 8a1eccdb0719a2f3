"""Makes on the GPU the tensors that are still deferred when a fetch ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from feedline import transforms as T
from feedline.datasets.schema import IMAGES
from feedline.engine.engine import Engine
from feedline.plan.given import GivenPlans
from feedline.runtime.request import BatchRequest, GivenSources
from feedline.torch.deferred.recipe import Source
from feedline.torch.deferred.render import IndexName, following_plans
from feedline.torch.deferred.tensor import DeferredTensor, pending_of
from feedline.transforms.given import FollowPlans


@dataclass(eq=False)
class Order:
    """Takes the place of a deferred tensor on its way from a fetch to the GPU."""

    sources: tuple[Source, ...]
    plans: list[bytes]
    shape: torch.Size


def with_orders(batch: object) -> object:
    """The batch, with an order for each deferred tensor in its lists, tuples and dicts."""

    def ordered(tensor: DeferredTensor) -> object:
        pending = pending_of(tensor)
        if pending is None or type(tensor) is not DeferredTensor:
            return tensor
        rows = [row for row in pending.rows if row is not None]
        if any(row.recipe.source.pixels is not None for row in rows):
            return tensor
        plans = [row.recipe.final_calls + pending.scaling(row) for row in rows]
        return Order(tuple(row.recipe.source for row in rows), plans, pending.shape)

    has_any = any(isinstance(leaf, DeferredTensor) for leaf in tree_leaves(batch))
    return tree_map_only(DeferredTensor, ordered, batch) if has_any else batch


class GpuRenderer:
    """Fills a loader's orders. It makes an engine for each number of views that it meets."""

    def __init__(self, device: str, index_name: IndexName) -> None:
        self._device, self._index_name = device, index_name
        self.engines: dict[int, Engine] = {}

    def __reduce__(self) -> tuple[type, tuple[str, IndexName]]:
        return GpuRenderer, (self._device, self._index_name)

    def fill(self, batch: object) -> object:
        by_sources: dict[tuple[Source, ...], list[Order]] = {}
        for leaf in tree_leaves(batch):
            if isinstance(leaf, Order):
                by_sources.setdefault(leaf.sources, []).append(leaf)
        made: dict[Order, torch.Tensor] = {}
        for sources, orders in by_sources.items():
            made.update(zip(orders, self._views(sources, orders), strict=True))
        return tree_map_only(Order, made.__getitem__, batch) if made else batch

    def _views(self, sources: Sequence[Source], orders: list[Order]) -> list[torch.Tensor]:
        """Orders with the same sources are views of them, and share one decode."""
        rows = np.arange(len(sources))
        plans = GivenPlans([order.plans[row] for row in range(len(rows)) for order in orders])
        files = GivenSources([source.data for source in sources])
        (result,) = self._engine(len(orders)).run(
            [BatchRequest(rows, rows, sources=files, plans=plans)]
        )
        if result.errors:
            raise result.errors[0]
        images = result.batch["image"] if len(orders) > 1 else [result.batch["image"]]
        return [x.view(order.shape) for x, order in zip(images, orders, strict=True)]

    def _engine(self, views: int) -> Engine:
        if views not in self.engines:
            step = T.Views(*[[FollowPlans()]] * views) if views > 1 else None
            steps = [T.Decode(upright=False), following_plans(step)]
            engine = Engine(IMAGES, steps, device=self._device, seek_index=self._index_name)
            engine.hold_stores()
            self.engines[views] = engine
        return self.engines[views]
