"""Whether this process is one of the tasks that `srun` started, and how many share its node.

SLURM's variables alone do not say. Every process inherits them from the shell or the job that
started it, and they stay set in a batch script or an interactive shell, which is one process.
"""

import os
import re
from pathlib import Path

_TASKS_ON_NODES = "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"


def started_by_srun() -> bool:
    return "SLURM_PROCID" in os.environ and not _in_batch_script() and not _in_interactive_shell()


def tasks_on_nodes() -> list[int]:
    """From a list such as "4(x2),3": four tasks on each of two nodes, then three."""
    listed = next(filter(None, map(os.environ.get, _TASKS_ON_NODES)), "")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
    return [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]


def tasks_on_node() -> int:
    """0 if unknown."""
    tasks = tasks_on_nodes()
    return tasks[min(int(os.environ.get("SLURM_NODEID", 0)), len(tasks) - 1)] if tasks else 0


def _in_batch_script() -> bool:
    """Whether this process belongs to an `sbatch` script itself, and not to one of its tasks."""
    if "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ:
        return True
    # A script that was submitted from inside a step has inherited that step's variables.
    try:
        status = Path(f"/proc/{os.environ['SLURM_TASK_PID']}/stat").read_bytes()
        parent = int(status.rpartition(b")")[2].split()[1])
        return b".batch]" in Path(f"/proc/{parent}/cmdline").read_bytes()  # "slurmstepd: [7.batch]"
    except (KeyError, OSError):
        # A container hides the task. SLURM always lists afresh the tasks that it starts on a node.
        started = os.environ.get("SLURM_GTIDS")
        return started == "0" and tasks_on_node() > 1


def _in_interactive_shell() -> bool:
    """Whether this process was started from a shell that `srun --pty` opened.

    Only the first task of `srun --pty` has the terminal, and it then leads its own session. An
    interactive shell runs each command in a new process group, while a script stays in the task's.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ["SLURM_PROCID"] != "0":
        return False
    try:
        task = int(os.environ["SLURM_TASK_PID"])
        return os.getsid(task) == task != os.getpgrp()
    except (KeyError, OSError):  # a container hides the task
        return any(map(os.isatty, range(3)))
