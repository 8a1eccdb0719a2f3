"""This process's fair share of the cores."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def fair_share() -> int:
    """The node's cores shared among its ranks, within this process's affinity and cgroup quota."""
    node = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else node
    values = (os.environ.get(name, "") for name in _RANKS_ON_NODE)
    ranks = next((int(value) for value in values if value.isdigit()), 1)
    return max(math.ceil(min(allowed, _quota())) // max(ranks, 1), 1)


def _quota() -> float:
    """The cores' worth of time that the cgroup allows, in either version's files."""
    with suppress(OSError, ValueError):
        quota, period = (_CGROUPS / "cpu.max").read_text().split()
        return int(quota) / int(period)
    with suppress(OSError, ValueError):
        quota, period = (
            (_CGROUPS / f"cpu/cpu.cfs_{x}_us").read_text() for x in ("quota", "period")
        )
        if int(quota) > 0:
            return int(quota) / int(period)
    return math.inf
