"""A rank of a torchrun job: DATA OUT CHECKPOINT. It resumes if it can, and is killed if not."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import feedline as fl
from feedline.jit import compiler
from tests.support.launching import report
from tests.support.loaders import AUGMENTING, rows

GLOBAL_BATCH, SAVED_AT, KILLED_AT = 6, 7, 9

data_folder, out, checkpoint = map(Path, sys.argv[1:])
found = {"compiled": [], "steps": []}
compile_kernel = compiler.object_code


def noting(kernel):
    function = compiler.python_function(kernel)
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    variant = [value for value in captured if isinstance(value, int | str)]
    found["compiled"].append(f"{function.__module__}.{function.__qualname__}{variant}")
    return compile_kernel(kernel)


compiler.object_code = noting
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
dist.barrier()  # so that all ranks meet the cache at the same moment
data = fl.open(data_folder)
with pytest.raises(fl.ConfigError, match=f"one of {world} .*torch.distributed"):
    fl.Loader(data, AUGMENTING, 2)

loader = fl.Loader(
    data, AUGMENTING, GLOBAL_BATCH // world, True, device="cpu", on_error="skip", shard="auto"
)
resumed = checkpoint.exists()
if resumed:
    dcp.load({"loader": loader}, checkpoint_id=checkpoint)
for epoch in range(loader.state_dict()["epoch"], 3):
    loader.sampler.set_epoch(epoch)
    for batch in loader:
        gathered = [torch.empty_like(batch["image"]) for _ in range(world)]
        dist.all_gather(gathered, batch["image"])  # fails unless steps and shapes agree
        found["steps"].append(rows(batch))
        report(out, rank, found)
        if not resumed and len(found["steps"]) == SAVED_AT:
            dcp.save({"loader": loader}, checkpoint_id=checkpoint)
        if not resumed and len(found["steps"]) == KILLED_AT:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
