"""Mixes the samples of a finished batch on the GPU, as `ops.mix` does on the CPU."""

import numpy as np
import torch

from feedline.cuda.device import open_device_of
from feedline.cuda.launcher import launch
from feedline.cuda.records import MIXING, TASK, number_of

# In the order of `plan.pipeline.DTYPES`, and then the masks' type.
_TYPES = torch.uint8, torch.float32, torch.float16, torch.int16, torch.int64


def mix(batch: torch.Tensor, mixes: np.ndarray) -> None:
    """Must be called inside `Device.stream`. `batch` is as in `ops.mix.mix`."""
    cycles, size = _cycles(mixes["partner"].tolist()), batch[0].numel()
    if not cycles:
        return
    tasks, dtype = np.zeros(len(cycles), TASK), _TYPES.index(batch.dtype)
    tasks["size"], tasks["target"], tasks["extra"] = size, batch.data_ptr(), tasks.nbytes
    tasks["height"], tasks["width"], tasks["channels"] = batch.shape[2:]
    details = np.array([(*cycle, dtype) for cycle in cycles], MIXING)
    tasks["details"][:, : MIXING.itemsize] = details[:, None].view(np.uint8)
    device = open_device_of(batch)
    memory = device.upload(np.concatenate([tasks.view(np.uint8), mixes.view(np.uint8)]))
    launch(
        device.kernels[number_of("mixing.mix")], memory, 0, 0, len(tasks), size, size * len(tasks)
    )


def _cycles(partners: list[int]) -> list[tuple[int, int]]:
    """The first sample and the length of each, but for samples that are their own partners."""
    cycles, seen = [], set[int]()
    for first in range(len(partners)):
        sample, before = first, len(seen)
        while sample not in seen:
            seen.add(sample)
            sample = partners[sample]
        if len(seen) - before > 1:
            cycles.append((first, len(seen) - before))
    return cycles
