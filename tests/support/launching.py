"""Real processes for the distributed tests. They meet on loopback and look for nothing else."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SECONDS = 550


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(*arguments, **environment):
    """Python with these arguments, in a process group of its own."""
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "RES_OPTIONS": "attempts:0",  # or torch asks the DNS server for its loopback peers' names
        "JAX_PLATFORMS": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | settings | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, succeeds=True):
    """What the process printed."""
    try:
        output, _ = process.communicate(timeout=_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)  # which torchrun passes on to its ranks
    assert (process.returncode == 0) == succeeds, output[-6000:]
    return output


def torchrun(ranks, *arguments, **environment):
    meeting = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting
    return start(*launcher, *arguments, **environment)


def report(folder, rank, findings):
    (Path(folder) / f"rank{rank}.json").write_text(json.dumps(findings))


def reports(folder, ranks):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]


def as_json(value):
    return json.loads(json.dumps(value))
