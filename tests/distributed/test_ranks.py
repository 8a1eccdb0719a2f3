import os
import sys
from types import SimpleNamespace

import pytest

import feedline as fl
from feedline.distributed import cores, ranks
from tests.support.launching import finish, start
from tests.support.loaders import tiny_dataset

SRUN = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=11 "
SBATCH = "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8 "


@pytest.fixture
def launched(monkeypatch):
    def launch(variables):
        monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
        monkeypatch.delitem(sys.modules, "torch", raising=False)  # this machine's GPUs do not count
        monkeypatch.setattr(os, "isatty", lambda descriptor: False)

    return launch


@pytest.mark.parametrize(
    ("variables", "shard", "on_node"),
    [
        ("", (0, 1), 1),
        ("RANK=-1 WORLD_SIZE=-1", (0, 1), 1),
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", (5, 8), 4),
        ("RANK=5 WORLD_SIZE=8 MASTER_ADDR=head", (5, 8), 1),
        ("LOCAL_RANK=2 NODE_RANK=0 WORLD_SIZE=4 MASTER_ADDR=127.0.0.1", (2, 4), 4),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=3", (1, 6), 3),
        ("PMI_RANK=1 PMI_SIZE=6 MPI_LOCALNRANKS=2", (1, 6), 2),
        (SRUN + "SLURM_PROCID=5 SLURM_NODEID=1 SLURM_STEP_TASKS_PER_NODE=4(x2),3", (5, 11), 4),
        (SRUN + "SLURM_PROCID=9 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3", (9, 11), 3),
        (SRUN + "SLURM_PROCID=1 RANK=9 WORLD_SIZE=88 LOCAL_WORLD_SIZE=8", (9, 88), 8),
        ("HOROVOD_RANK=3 HOROVOD_SIZE=4 HOROVOD_LOCAL_SIZE=2", (3, 4), 2),
        ("MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_SIZE=2", (3, 4), 2),
        (SRUN + "SLURM_PROCID=0 SLURM_PTY_PORT=1 SLURM_TASKS_PER_NODE=8", (0, 11), 8),
        (SRUN + "SLURM_PROCID=1 SLURM_PTY_PORT=1 SLURM_TASKS_PER_NODE=8", (1, 11), 8),
        (SRUN + SBATCH + "SLURM_GTIDS=0 PMI_JOBID=8.0 PMI_RANK=0 PMI_SIZE=11", (0, 1), 1),
        (SRUN + SBATCH + "PMI_JOBID=8.0 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", (1, 2), 2),
        (SBATCH, (0, 1), 1),
    ],
)
def test_launchers_variables(launched, variables, shard, on_node):
    launched(variables)
    assert (ranks.resolve("auto"), ranks.ranks_on_node()) == (shard, on_node)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("LOCAL_RANK=2 NODE_RANK=1 WORLD_SIZE=8", "nothing gives this process's rank"),
        ("RANK=2 WORLD_SIZE=2", "rank 2 of 2"),
    ],
)
def test_a_rank_is_never_guessed(launched, variables, message):
    launched(variables)
    with pytest.raises(fl.ConfigError, match=message):
        ranks.resolve("auto")


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")
@pytest.mark.parametrize(
    ("step", "has_terminal", "shell_options", "shard"),
    [
        ("9.0", False, "+m", (0, 2)),  # srun -n2 inside salloc
        ("9.0", True, "+m", (0, 2)),  # srun -n2 --pty script.sh
        ("9.0", True, "-m", (0, 1)),  # srun -n2 --pty bash
        ("9.batch", False, "+m", (0, 1)),  # sbatch from that shell
    ],
)
def test_slurms_shells_and_scripts_are_told_from_its_tasks(
    step, has_terminal, shell_options, shard
):
    """The processes are laid out as Slurm 22.05 lays them out. The variables never differ."""
    program = "from feedline.distributed import ranks; print(tuple(ranks.resolve('auto')))"
    script = f'export SLURM_TASK_PID=$$; set {shell_options}; {sys.executable} -c "{program}"; true'
    daemon = (
        "import os, subprocess\n"
        f"subprocess.run(['bash', '-c', os.environ['SCRIPT']], start_new_session={has_terminal})"
    )
    variables = dict(pair.split("=") for pair in SRUN.split())
    variables |= {"SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0, "SLURM_PTY_PORT": 1}
    printed = finish(start("-c", daemon, f"slurmstepd: [{step}]", SCRIPT=script, **variables))
    assert str(shard) in printed


def test_ranks_that_one_slurm_task_starts_share_its_cores(launched):
    task = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_TASKS_PER_NODE=1"
    launched(task + " RANK=2 WORLD_SIZE=4")
    assert (ranks.resolve("auto"), ranks.ranks_on_node()) == ((2, 4), 4)


def test_an_old_jax_that_something_else_imported_is_passed_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(distributed=SimpleNamespace()))
    assert ranks.resolve(...) == (0, 1)


def test_a_job_that_starts_after_the_loader_is_made_is_noticed(monkeypatch):
    data = tiny_dataset(8)
    unsaid, auto, whole = (fl.Loader(data, [], 2, shard=s) for s in (..., "auto", None))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [batch["index"].tolist() for batch in auto] == [[1, 3], [5, 7]]
    assert (len(auto), len(list(whole))) == (2, 4)
    for use in (lambda: next(iter(unsaid)), lambda: fl.Loader(data, [], 2)):
        with pytest.raises(fl.ConfigError, match=r"one of 2 .*shard='auto'.*shard=None"):
            use()


def test_finding_the_rank_imports_no_framework():
    program = (
        "import sys, numpy, feedline as fl; "
        "data = fl.open(numpy.zeros((4, 2, 2, 3), 'uint8')); "
        "print([b['index'].tolist() for b in fl.Loader(data, [], 2, shard='auto')], "
        "{'torch', 'jax'} & set(sys.modules))"
    )
    assert "[[1, 3]] set()" in finish(start("-c", program, RANK=1, WORLD_SIZE=2))


@pytest.mark.parametrize(
    ("affinity", "cpuset", "quota", "variables", "share"),
    [
        (64, None, 64, "", 64),
        (64, None, 64, "LOCAL_WORLD_SIZE=8", 8),
        (8, 64, 64, "LOCAL_WORLD_SIZE=8", 8),  # each rank pinned to its own cores
        (32, 64, 64, "LOCAL_WORLD_SIZE=8", 8),  # four ranks on each socket
        (16, 16, 64, "LOCAL_WORLD_SIZE=8", 2),  # a container's cpuset, which they share
        (16, 64, 64, "LOCAL_WORLD_SIZE=8 TORCHELASTIC_RUN_ID=x", 2),  # taskset before torchrun
        (64, 64, 15.5, "LOCAL_WORLD_SIZE=8", 2),
        (64, 64, 0.5, "LOCAL_WORLD_SIZE=8", 1),
    ],
)
def test_fair_share(launched, monkeypatch, affinity, cpuset, quota, variables, share):
    launched(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.setattr(cores, "cgroup_limits", lambda: (cpuset, quota))
    assert cores.fair_share() == share


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("", {}, (None, float("inf"))),
        ("0::/", {"cpu.max": "250000 100000\n", "cpuset.cpus.effective": "0-3,8\n"}, (5, 2.5)),
        (
            "0::/pod/job/task",
            {
                "cpuset.cpus.effective": "0-63",
                "pod/cpu.max": "400000 100000",
                "pod/job/cpu.max": "900000 100000",
                "pod/job/cpuset.cpus.effective": "8-23",
                "pod/job/task/cpu.max": "max 100000",
            },
            (16, 4),
        ),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/unmounted\n2:cpuset:/a\n0::/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
                "cpuset/a/cpuset.effective_cpus": "2,4\n",
            },
            (2, 3),
        ),
        *[
            (
                "3:cpuacct,cpu:/job",
                {f"{at}/job/cpu.cfs_quota_us": "200000", f"{at}/job/cpu.cfs_period_us": "100000"},
                (None, 2),
            )
            for at in ("cpu,cpuacct", "cpuacct,cpu", "cpu")
        ],
        (
            "1:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
            (None, float("inf")),
        ),
    ],
)
def test_cgroup_limits(tmp_path, groups, files, limits):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cgroup_limits(tmp_path) == limits
