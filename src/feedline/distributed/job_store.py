"""The key-value store that the ranks of a `torch.distributed` or JAX job share.

Neither framework has a public way to reach it. Nothing here waits for another rank.
"""

import os
import sys
from contextlib import suppress
from types import ModuleType
from weakref import WeakSet

from feedline.distributed.ranks import jax_distributed, torch_distributed
from feedline.order.sharding import Shard

_inherited: WeakSet[object] = WeakSet()  # groups whose connection belongs to a parent process
_TIMEOUT_MS = 60_000  # for a key that is known to be set


class TorchStore:
    """The store of `torch.distributed`'s default process group."""

    def __init__(self, distributed: ModuleType) -> None:
        self.shard = Shard(distributed.get_rank(), distributed.get_world_size())
        self._group = distributed.group.WORLD
        self._store = distributed.distributed_c10d._get_default_store()

    def collectives(self) -> int:
        """How many collectives the group has begun, or 0 if its backend does not count them."""
        with suppress(AttributeError, RuntimeError):
            return self._group._get_sequence_number_for_group()
        return 0

    def first_value(self, key: str, value: str) -> str | bytes:
        """The value of whichever rank came to this key first."""
        # torchrun's store outlives the ranks that it restarts, so no key may be met again.
        key = f"{key}/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{self.shard.world}"
        first = self._store.compare_set(key, "", value)
        if self._store.add(f"{key}/ranks", 1) == self.shard.world:
            self._store.delete_key(key)
            self._store.delete_key(f"{key}/ranks")
        return first


class JaxStore:
    """The store of JAX's coordination service, with the same methods as `TorchStore`."""

    def __init__(self, jax: ModuleType) -> None:
        self.shard = Shard(jax.process_index(), jax.process_count())
        self._client = sys.modules["jax._src.distributed"].global_state.client

    def collectives(self) -> int:
        return 0  # JAX does not count them

    def first_value(self, key: str, value: str) -> str | bytes:
        with suppress(RuntimeError):  # another rank has set it
            self._client.key_value_set(key, value)
        return self._client.blocking_key_value_get(key, _TIMEOUT_MS)


Store = TorchStore | JaxStore


def job_store() -> Store | None:
    """The job's store, or None outside a job and in a child that only inherited the connection."""
    if distributed := torch_distributed():
        in_a_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
        is_child = in_a_worker or distributed.group.WORLD in _inherited
        return None if is_child else TorchStore(distributed)
    return JaxStore(jax) if (jax := jax_distributed()) else None


def _note_fork() -> None:
    if distributed := torch_distributed():
        _inherited.add(distributed.group.WORLD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
