"""A rank of a torchrun job, under Accelerate and with the mistakes that scripts make: OUT."""

import sys
from itertools import chain, islice

import torch
import torch.distributed as dist
from accelerate import Accelerator

import feedline as fl
from tests.support.launching import report
from tests.support.loaders import AUGMENTING, steps_of, tiny_dataset

dist.init_process_group("gloo")
rank, data, found = dist.get_rank(), tiny_dataset(19), {}


def loader(data=data, **options):
    options = {"shuffle": True, "shard": "auto", "device": "cpu"} | options
    return fl.Loader(data, AUGMENTING, 2, **options)


def outcome(name, batches, in_step=True):
    """Notes the rank's steps or its error. Ranks in step have a collective after each batch."""
    found[name], stop = [], torch.zeros(())
    batches = iter(batches)
    while not stop:
        try:
            found[name] += steps_of([next(batches)])
        except StopIteration:
            if not in_step:
                break
            stop += 1
        except fl.ConfigError as error:
            found[name] = f"After {len(found[name])} steps: {error}"
            stop += 1
        if in_step:
            dist.all_reduce(stop)
    dist.barrier()


def after_rank_0_took(count, loader):
    if rank == 0:
        list(islice(loader, count))
    return loader


# The seeds vary, since a first epoch that has been compared once is not compared again.
outcome("peek", after_rank_0_took(1, after_rank_0_took(1, loader())))
for in_step in (True, False):
    seed = 10 + 10 * in_step
    outcome(f"seed {in_step}", loader(seed=seed + rank), in_step)
    outcome(f"epoch {in_step}", after_rank_0_took(2, loader(seed=seed + 2)), in_step)
    outcome(f"fingerprint {in_step}", loader(data[:: 1 - 2 * rank], seed=seed + 3), in_step)
outcome("own data", loader(data[:: 1 - 2 * rank], shard=(rank, 2), seed=1))
outcome("own seed, in turn", loader(seed=rank, shuffle=False))
outcome("side by side", (pair[0] for pair in zip(loader(seed=2), loader(seed=3), strict=True)))
again = after_rank_0_took(None, loader(seed=4))
again.set_epoch(0)
outcome("a pass of its own", again)
resuming = after_rank_0_took(None, loader(seed=5))
resuming.set_epoch(3)
outcome("a pass of its own, in another epoch", resuming)
several = [loader(data[:size], shuffle=False) for size in (8, 12)]
outcome("in another order", chain(*several[:: 1 - 2 * rank]), in_step=False)

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
plain = torch.utils.data.DataLoader(range(19), 2)
for name, made in (("ours", loader()), ("pytorch", plain)):
    prepared = accelerator.prepare(made)
    found[name] = []
    for batches in (prepared, accelerator.skip_first_batches(prepared, 3), prepared):
        syncs, gathered = [], []
        for batch in batches:
            with accelerator.accumulate():
                syncs.append(accelerator.sync_gradients)
            index = batch["index"] if name == "ours" else batch
            gathered += accelerator.gather_for_metrics(index).tolist()
        found[name].append({"length": len(batches), "syncs": syncs, "gathered": gathered})

saved, resumed = loader(), loader()
list(islice(saved, 2))
resumed.load_state_dict(saved.state_dict())
outcome("restored and skipped", accelerator.skip_first_batches(resumed, 2))
for batch in loader(data[:6], shuffle=False, pad=True):
    found["padded"] = accelerator.gather_for_metrics(batch["index"]).tolist()
report(sys.argv[1], rank, found)
dist.destroy_process_group()
