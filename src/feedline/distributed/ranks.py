"""This process's place in a distributed job. Finding it imports no framework and sends nothing."""

import os
import sys
from collections.abc import Iterator
from types import EllipsisType, ModuleType
from typing import Literal

from feedline.distributed import slurm
from feedline.errors import ConfigError
from feedline.order.sharding import Shard
from feedline.transforms import arguments

# What `shard=` takes. The ellipsis stands for leaving it out.
ShardOption = Literal["auto"] | tuple[int, int] | EllipsisType | None

ALONE = Shard(0, 1)

# The variables for rank and world size. torchrun's come first, since srun or mpirun may start it.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)
_PMI = ("PMI_RANK", "PMI_SIZE")
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("SLURM_PROCID", "SLURM_NTASKS")
_RANKS_ON_NODE = (
    "LOCAL_WORLD_SIZE",
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
)
_THIS_MACHINE = "127.0.0.1", "localhost", "::1"


def checked_option(option: object) -> ShardOption:
    """Checks the form of `shard=`, without looking at the job yet."""
    if option is None or option is ...:
        return option
    if isinstance(option, str) and option == "auto":
        return "auto"
    if not isinstance(option, tuple | list) or len(option) != 2:
        raise ConfigError(f"shard must be 'auto', (rank, world size) or None, not {option!r}.")
    rank, world = arguments.numbers("shard", option, (2,), int)
    return _checked(rank, world, "shard")


def resolve(option: ShardOption) -> Shard:
    """The part to read. Ask at every pass: Lightning starts its ranks after loaders are made."""
    if option is None:
        return ALONE
    if isinstance(option, tuple):
        return Shard(*option)
    rank, world, source = _job()
    if option is ... and world > 1:
        raise ConfigError(
            f"This process is one of {world} in a distributed job (according to {source}), so say "
            "what it reads: shard='auto' gives each rank its own part of every step, "
            "shard=(rank, world) sets that part yourself, and shard=None reads everything here."
        )
    if rank is None:
        raise ConfigError(
            f"{source} is {world}, but nothing gives this process's rank. Initialise "
            "torch.distributed before using the loader, set RANK, or pass shard=(rank, world)."
        )
    return _checked(rank, world, source)


def ranks_on_node() -> int:
    """How many of the job's ranks run on this machine."""
    for name in _RANKS_ON_NODE:
        if count := _number(name):
            return count
    _, world, source = _job()
    a_task_each = world == (_number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS"))
    if world > 1 and a_task_each and slurm.started_by_srun() and (tasks := slurm.tasks_on_node()):
        return tasks
    if source not in ("torch.distributed", "WORLD_SIZE"):
        return 1
    # Lightning's own launcher and torch.multiprocessing do not say; they start a rank for each GPU.
    gpus = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
    one_node = os.environ.get("MASTER_ADDR", "localhost") in _THIS_MACHINE
    return max(min(world, gpus or (world if one_node else 1)), 1)


def ranks_on_every_node(world: int) -> int:
    """How many consecutive ranks of this world share each node, or 1 if that is in doubt.

    Every rank must find the same number, and 1 is right in any job.
    """
    here = ranks_on_node()
    nodes = _number("GROUP_WORLD_SIZE") or world // here  # torchrun says how many there are
    is_even = here * nodes == world and len(set(slurm.tasks_on_nodes())) < 2
    return here if is_even and _job()[1] == world else 1


def torch_distributed() -> ModuleType | None:
    """The module `torch.distributed` if this process is in a process group, and else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def jax_distributed() -> ModuleType | None:
    """The module `jax` if this process is one of a JAX job's, and else None."""
    if (jax := sys.modules.get("jax")) is None:
        return None
    if hasattr(jax.distributed, "is_initialized"):
        return jax if jax.distributed.is_initialized() else None
    # JAX 0.4 lacks that function, which only looks at this.
    return jax if sys.modules["jax._src.distributed"].global_state.client is not None else None


def _job() -> tuple[int | None, int, str]:
    """The rank if it is known, the world size, and what says so."""
    if torch := torch_distributed():
        return torch.get_rank(), torch.get_world_size(), "torch.distributed"
    if jax := jax_distributed():
        return jax.process_index(), jax.process_count(), "JAX"
    for rank, size in _launchers():
        if (world := _number(size)) is not None and rank in os.environ:
            return _number(rank), world, size
    if (world := _number("WORLD_SIZE") or 1) > 1:
        # Lightning sets no RANK, and not how many ranks the nodes before this one have.
        return None if _number("NODE_RANK") else _number("LOCAL_RANK"), world, "WORLD_SIZE"
    return 0, 1, "the environment"


def _launchers() -> Iterator[tuple[str, str]]:
    """The pairs of variables that may hold the rank and the world size, in order of trust."""
    yield from _LAUNCHERS
    # With --mpi=pmi2, srun sets PMI's variables too, and they are inherited just as its own are.
    from_srun = "SLURM_STEP_ID" in os.environ and "PMI_JOBID" in os.environ
    if not from_srun or "MPI_LOCALNRANKS" in os.environ:  # which MPICH's mpirun sets
        yield _PMI
    if slurm.started_by_srun():
        yield from _SLURM


def _number(name: str) -> int | None:
    """An environment variable's number. Scripts set -1 outside a job, which counts as unset."""
    value = os.environ.get(name, "").strip()
    return int(value) if value.isdecimal() else None


def _checked(rank: int, world: int, source: str) -> Shard:
    if not 0 <= rank < world:
        raise ConfigError(
            f"{source} gives rank {rank} of {world}. Ranks run from 0 to world size - 1."
        )
    return Shard(rank, world)
