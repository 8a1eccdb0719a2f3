"""Batches as JAX arrays, placed on a sharding."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from feedline.errors import ConfigError, DataError
from feedline.loader import loader
from feedline.order.sharding import Shard

try:
    import jax
except ImportError as error:
    raise ImportError("feedline.jax needs JAX: pip install jax") from error


class Loader(loader.Loader):
    """`feedline.Loader`, whose batches are JAX arrays that never change shape.

    `sharding` divides the batch axis among devices; without it, arrays go to the default device.
    In a job of several processes the arrays are global, and `batch_size` is one process's part.
    "index" and text stay on the host. "valid" is False for padding and for skipped samples.
    """

    def __init__(self, *arguments: Any, sharding: Any = None, **options: Any) -> None:
        _check_sharding(sharding)
        self.sharding = sharding
        super().__init__(*arguments, **{"pad": True, **options})
        if self._engine_options["device"] is not None or not self.pad:
            raise ConfigError("For JAX, sharding= takes the place of device=, and pad stays on.")
        if sharding is not None:
            rows = self.batch_size * _part_held(sharding).world
            parts = len({index[0].start for index in _pieces(sharding).values()})
            if rows % parts:
                raise ConfigError(
                    f"The sharding cuts a batch into {parts} parts, which does not divide its "
                    f"{rows} rows. Change batch_size."
                )
            _ = self.shard

    @property
    def shard(self) -> Shard:
        """A sharding settles it, since processes that hold the same rows must read the same."""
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

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        with closing(super().__iter__()) as batches:
            for batch in batches:
                yield {name: self._placed(name, values) for name, values in batch.items()}

    def _placed(self, name: str, values: Any) -> Any:
        if name in ("image", "mask"):
            return jax.tree.map(self._put, values)  # an array, or one for each view
        if name == "index" or not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            return values
        kept = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
        if values.dtype.kind in "iu" and (kept != values).any():
            raise DataError(
                f"{name!r} holds {values[kept != values][0]}, which JAX would wrap to 32 bits. "
                "Turn on jax_enable_x64, or look the value up on the host by batch['index']."
            )
        return self._put(kept)

    def _put(self, array: np.ndarray) -> Any:
        # JAX keeps a reference while it reads or shares the memory, so the pool cannot reuse it.
        if self.sharding is None or self.sharding.is_fully_addressable:
            return jax.device_put(array, self.sharding)
        return jax.make_array_from_process_local_data(self.sharding, array)


def _check_sharding(sharding: Any) -> None:
    named = isinstance(sharding, jax.sharding.NamedSharding) and len(sharding.spec) <= 1
    if not (named or sharding is None or isinstance(sharding, jax.sharding.SingleDeviceSharding)):
        raise ConfigError(
            "sharding must name the batch axis alone, as NamedSharding(mesh, P('data')) does, "
            f"not {sharding!r}."
        )


def _pieces(sharding: Any) -> dict[Any, tuple[slice]]:
    """Each device's rows, in a batch with as many rows as there are devices."""
    return sharding.devices_indices_map((sharding.num_devices,))


def _part_held(sharding: Any) -> Shard:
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
