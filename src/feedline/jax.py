"""Batches as JAX arrays, placed on a sharding."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Literal

import numpy as np

from feedline.cache.location import CacheOption
from feedline.datasets.dataset import Dataset
from feedline.distributed.ranks import ShardOption
from feedline.engine.lists import each_array
from feedline.errors import ConfigError, DataError
from feedline.loader import loader
from feedline.order.sharding import Shard
from feedline.torch_habits import explaining_habits
from feedline.transforms.base import StepsLike
from feedline.type_hints import Batch, DtypeLike, Layout, OnError

try:
    import jax
except ImportError as error:
    raise ImportError("feedline.jax needs JAX: pip install jax") from error


class Loader(loader.Loader):
    """A `feedline.Loader` whose batches are JAX arrays that always have `batch_size` rows.

    In a job of several processes the arrays are global, and `batch_size` is one process's part.
    "index" and text stay on the host. "valid" is False for padding and for skipped samples.

    The other arguments are `feedline.Loader`'s, but `device` must stay None and `pad` True.

    Args:
        sharding: How the batch axis is divided among devices, as in
            `NamedSharding(mesh, PartitionSpec("data"))`. None is the default device.

    Example:
        ```python
        from feedline.jax import Loader

        loader = Loader(fl.open("photos"), fl.recipes.imagenet(train=True), 64, layout="HWC")
        ```
    """

    @explaining_habits
    def __init__(
        self,
        dataset: Dataset,
        steps: StepsLike,
        batch_size: int,
        shuffle: bool | Literal["shards"] = False,
        seed: int = 0,
        drop_last: bool = False,
        epochs: int | None = 1,
        threads: int | None = None,
        device: None = None,
        dtype: DtypeLike | None = None,
        layout: Layout | None = None,
        on_error: OnError = "raise",
        shard: ShardOption = ...,
        cache: CacheOption = None,
        *,
        sharding: jax.sharding.Sharding | None = None,
        repeats: int = 1,
        pad: bool = True,
        prefetch: int = 2,
        max_error_share: float = 0.1,
        window: int | None = None,
        ranks_per_node: int | None = None,
    ) -> None:
        _check_sharding(sharding)
        self.sharding = sharding
        if device is not None or not pad:
            raise ConfigError("For JAX, sharding= takes the place of device=, and pad stays on.")
        super().__init__(
            dataset,
            steps,
            batch_size,
            shuffle,
            seed,
            drop_last,
            epochs,
            threads,
            dtype=dtype,
            layout=layout,
            on_error=on_error,
            shard=shard,
            cache=cache,
            repeats=repeats,
            pad=True,
            prefetch=prefetch,
            max_error_share=max_error_share,
            window=window,
            ranks_per_node=ranks_per_node,
        )
        if sharding is not None:
            if (patching := self._engine.pipeline.options.patching) and not patching.most:
                raise ConfigError(
                    f"{patching.step} leaves no batch axis to divide. Leave sharding= out."
                )
            rows = self.batch_size * _part_held(sharding).world
            parts = len({index[0].start for index in _pieces(sharding).values()})
            if rows % parts:
                raise ConfigError(
                    f"The sharding cuts a batch into {parts} parts, which does not divide its "
                    f"{rows} rows. Change batch_size."
                )
            _ = self.shard  # Raises now if `shard` contradicts the sharding.

    @property
    def shard(self) -> Shard:
        """This process's part, which a sharding across processes decides.

        Processes whose devices hold the same rows must read the same samples.
        """
        given = super().shard
        if self.sharding is None or self.sharding.is_fully_addressable:
            return given
        held = _part_held(self.sharding)
        if self._shard != "auto" and given != held:
            raise ConfigError(
                f"The sharding gives this process part {held.rank} of {held.world} of each batch, "
                f"which contradicts shard={self._shard}. Pass shard='auto'."
            )
        return held

    def __iter__(self) -> Generator[Batch, None, None]:
        with closing(super().__iter__()) as batches:
            for batch in batches:
                yield {name: self._placed(name, values) for name, values in batch.items()}

    def _placed(self, name: str, values: object) -> object:
        """One value of a batch, on the devices if it is a layer or a column of numbers."""
        if name in self.dataset.schema.layer_names:
            return jax.tree.map(self._put, values)  # an array, or one for each view
        if name == "objects" and self.dataset.schema.objects:
            return self._placed_objects(values)
        if name in self._engine.output.names and isinstance(values, list):
            return [self._placed(name, output) for output in values]
        if name == "index" or not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            return values
        kept = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
        if values.dtype.kind in "iu" and (kept != values).any():
            raise DataError(
                f"{name!r} holds {values[kept != values][0]}, which JAX would wrap to 32 bits. "
                "Turn on jax_enable_x64, or look the value up on the host by batch['index']."
            )
        return self._put(kept)

    def _placed_objects(self, objects: object) -> object:
        """Only `PadObjects` gives them a fixed shape. Other forms stay on the host."""
        if self._engine.pipeline.options.object_form.arrangement != "padded":
            return objects
        return each_array(objects, partial(self._placed, "the objects' field"))

    def _put(self, array: np.ndarray) -> jax.Array:
        # JAX keeps a reference while it reads or shares the memory, so the pool cannot reuse it.
        if self.sharding is None or self.sharding.is_fully_addressable:
            return jax.device_put(array, self.sharding)
        return jax.make_array_from_process_local_data(self.sharding, array)


def _check_sharding(sharding: jax.sharding.Sharding | None) -> None:
    named = isinstance(sharding, jax.sharding.NamedSharding) and len(sharding.spec) <= 1
    if not (named or sharding is None or isinstance(sharding, jax.sharding.SingleDeviceSharding)):
        raise ConfigError(
            "sharding must name the batch axis alone, as NamedSharding(mesh, P('data')) does, "
            f"not {sharding!r}."
        )


def _pieces(sharding: jax.sharding.Sharding) -> dict[jax.Device, tuple[slice]]:
    """Each device's rows, in a batch with as many rows as there are devices."""
    return sharding.devices_indices_map((sharding.num_devices,))


def _part_held(sharding: jax.sharding.Sharding) -> Shard:
    """Which of the different parts of a batch this process's devices hold."""
    starts = defaultdict(set)
    for device, (rows,) in _pieces(sharding).items():
        starts[device.process_index].add(rows.start or 0)
    parts = sorted({tuple(sorted(held)) for held in starts.values()})
    own = tuple(sorted(starts[jax.process_index()]))
    overlap = sum(map(len, parts)) != len(set().union(*parts))
    if not own or overlap or len(set(map(len, parts))) > 1:
        raise ConfigError(
            "The sharding must give every process an equal part of a batch, and any two the same "
            "rows or different ones. Make the mesh from all of jax.devices(), in their order."
        )
    return Shard(parts.index(own), len(parts))
