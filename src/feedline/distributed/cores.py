"""This process's fair share of the cores."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from feedline.distributed.ranks import ranks_on_node

_LIMITS_SECONDS = 20  # between readings, since each may wait for the GIL many times


def fair_share() -> int:
    """The job's cores on this node, divided among its ranks, within this process's affinity.

    The affinity itself is not divided, because a rank that is pinned already has its share.
    """
    own = _affinity(0)
    cpuset, quota = cgroup_limits()
    shared = cpuset or os.cpu_count() or 1
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun itself may have been pinned
        with suppress(OSError):
            shared = _affinity(os.getppid())
    return max(min(own, math.ceil(min(max(shared, own), quota)) // ranks_on_node()), 1)


def cgroup_limits(root: Path = Path("/")) -> tuple[int | None, float]:
    """The size of the nearest cpuset, and the smallest quota in cores, among our cgroups."""
    return _read_limits(root, time.monotonic() // _LIMITS_SECONDS)


@lru_cache(maxsize=1)
def _read_limits(root: Path, period: float) -> tuple[int | None, float]:
    cpusets, quotas = [], [math.inf]
    for group in _groups(root):
        listed = _read(group, "cpuset.cpus.effective", "cpuset.effective_cpus")
        if ranges := re.findall(r"(\d+)(?:-(\d+))?", listed):
            cpusets.append(sum(int(last or first) - int(first) + 1 for first, last in ranges))
        limit = _read(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if found := re.match(r"(\d+)\s+(\d+)", limit):  # no limit is "max" or -1
            quotas.append(int(found[1]) / int(found[2]))
    return next(iter(cpusets), None), min(quotas)


def _groups(root: Path) -> Iterator[Path]:
    """This process's groups in either version of cgroups, each followed by those around it.

    A container often has its own group mounted as the top, and then only that folder exists.
    """
    top = root / "sys/fs/cgroup"
    for controllers, path in re.findall(r"\d+:(.*?):/(.*)", _read(root, "proc/self/cgroup")):
        # The group of "cpuacct,cpu" may be mounted as "cpu,cpuacct", or as "cpu".
        wanted = {"cpu", "cpuset"} & set(controllers.split(","))
        mounts = [mount for mount in top.glob("*cpu*") if wanted & set(mount.name.split(","))]
        for mount in mounts if controllers else [top]:
            for group in (PurePosixPath(path), *PurePosixPath(path).parents):
                yield mount / group


def _read(folder: Path, *names: str) -> str:
    """The text of those of the files that exist."""
    texts = []
    for name in names:
        with suppress(OSError):
            texts.append(os.fsdecode((folder / name).read_bytes()))
    return " ".join(texts)


def _affinity(process: int) -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1
