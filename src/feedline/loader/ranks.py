"""This process's place in a distributed job. Finding it imports no framework and sends nothing."""

import os
import re
import sys
from types import EllipsisType
from typing import Any, Literal

from feedline.errors import ConfigError
from feedline.order.sharding import Shard
from feedline.transforms import arguments

# What `shard=` takes. The ellipsis stands for leaving it out.
ShardOption = Literal["auto"] | tuple[int, int] | EllipsisType | None

ALONE = Shard(0, 1)

# The variables for rank and world size. torchrun's come first, since srun or mpirun may start it.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("SLURM_PROCID", "SLURM_NTASKS")
_RANKS_ON_NODE = "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"
_TASKS_ON_NODES = "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"
_THIS_MACHINE = "127.0.0.1", "localhost", "::1"


def checked_option(option: Any) -> ShardOption:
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
    if world > 1 and a_task_each and (tasks := _slurm_tasks_on_node()):
        return tasks
    if source not in ("torch.distributed", "WORLD_SIZE"):
        return 1
    # Lightning's own launcher and torch.multiprocessing do not say; they start a rank for each GPU.
    gpus = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
    one_node = os.environ.get("MASTER_ADDR", "localhost") in _THIS_MACHINE
    return max(min(world, gpus or (world if one_node else 1)), 1)


def _job() -> tuple[int | None, int, str]:
    """The rank if it is known, the world size, and what says so."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size(), "torch.distributed"
    jax = sys.modules.get("jax")
    # TensorFlow imports any JAX that is installed, even one too old to have this function.
    if jax and hasattr(jax.distributed, "is_initialized") and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count(), "JAX"
    for rank, size in _LAUNCHERS + _SLURM * _started_by_srun():
        if (world := _number(size)) is not None and rank in os.environ:
            return _number(rank), world, size
    if (world := _number("WORLD_SIZE") or 1) > 1:
        # Lightning sets no RANK, and not how many ranks the nodes before this one have.
        return None if _number("NODE_RANK") else _number("LOCAL_RANK"), world, "WORLD_SIZE"
    return 0, 1, "the environment"


def _started_by_srun() -> bool:
    """A batch script and an interactive shell have the job's variables, but are one process."""
    in_script = "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ
    return not in_script and "SLURM_PTY_PORT" not in os.environ


def _slurm_tasks_on_node() -> int:
    """From a list such as "4(x2),3": four tasks on each of two nodes, then three."""
    listed = next(filter(None, map(os.environ.get, _TASKS_ON_NODES)), "")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed) if _started_by_srun() else []
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    return tasks[min(_number("SLURM_NODEID") or 0, len(tasks) - 1)] if tasks else 0


def _number(name: str) -> int | None:
    """Scripts set -1 for a job that is not distributed, which counts as unset."""
    value = os.environ.get(name, "").strip()
    return int(value) if value.isdecimal() else None


def _checked(rank: int, world: int, source: str) -> Shard:
    if not 0 <= rank < world:
        raise ConfigError(
            f"{source} gives rank {rank} of {world}. Ranks run from 0 to world size - 1."
        )
    return Shard(rank, world)
