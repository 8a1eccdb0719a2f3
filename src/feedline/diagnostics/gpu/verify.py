"""Runs each part in a process of its own, since a fault on a GPU spoils its whole process."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

import torch

from feedline.cache.location import cache_root
from feedline.cuda.device import open_device
from feedline.diagnostics.bench import Progress, silent
from feedline.diagnostics.gpu import parts
from feedline.distributed.cores import fair_share
from feedline.jit import target

_PACKAGES = "feedline", "torch", "triton", "numba", "numpy", "pillow"
_PART_SECONDS = 240  # after which a part is taken to hang
_PROCESS_BYTES = 2 << 30  # of the GPU's memory, for each part that runs beside others


@dataclass(frozen=True)
class Outcome:
    """The result of one part."""

    part: str
    passed: bool
    finding: str
    seconds: float


def environment(device: str) -> dict[str, str]:
    """What a bug report needs. It names no user, host or path."""
    found = {"system": platform.platform(), "python": platform.python_version()}
    found["cpu"] = f"{target.CPU_NAME}, {fair_share()} cores"
    if (gpu := open_device(device)).is_gpu:
        gpu = torch.cuda.get_device_properties(gpu.place)
        found["gpu"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory >> 20:,} MiB"
        found["cuda"] = str(torch.version.cuda)
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def verify(
    device: str, progress: Progress = silent, names: Iterable[str] | None = None
) -> list[Outcome]:
    """Runs the parts with these names, or all of them, and goes on past any that fail."""
    names = list(parts.SIDE_BY_SIDE | parts.ALONE if names is None else names)
    gpu, at_once = open_device(device), fair_share()
    if gpu.is_gpu:
        device = str(gpu.place)
        at_once = max(min(at_once, torch.cuda.mem_get_info(gpu.place)[0] // _PROCESS_BYTES), 1)
    with tempfile.TemporaryDirectory() as scratch, progress("Verifying", len(names)) as advance:
        # Even with the cache off, the parts share what they compile.
        variables = os.environ | {"FEEDLINE_CACHE": str(cache_root() or scratch)}

        def run(name: str) -> Outcome:
            outcome = _run_apart(name, device, variables)
            advance(1)
            return outcome

        with ThreadPoolExecutor(at_once) as pool:
            outcomes = list(pool.map(run, [name for name in names if name not in parts.ALONE]))
        return outcomes + [run(name) for name in names if name in parts.ALONE]


def _run_apart(name: str, device: str, variables: dict[str, str]) -> Outcome:
    # -P keeps the working directory, which may be a download, off the path.
    command, began = [sys.executable, "-P", "-m", parts.__name__, name, device], time.monotonic()
    try:
        done = subprocess.run(
            command, env=variables, capture_output=True, errors="replace", timeout=_PART_SECONDS
        )
    except subprocess.TimeoutExpired:
        passed, finding = False, f"it did not end within {_PART_SECONDS} seconds"
    else:
        if done.returncode:
            passed, finding = False, f"it ended with code {done.returncode}. {_error(done.stderr)}"
        else:
            passed, finding = json.loads(done.stdout.splitlines()[-1])
    return Outcome(name, passed, finding, time.monotonic() - began)


def _error(output: str) -> str:
    """The exception at the end of a traceback, without the frames and their paths."""
    after_frames = output.rpartition("Traceback (most recent call last):")[2].splitlines()
    return " ".join(line for line in after_frames if line and not line.startswith(" "))[:600]
