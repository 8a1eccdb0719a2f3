"""On a new machine, compiles the kernels that a first batch is likely to need, on several cores."""

import re
from contextlib import AbstractContextManager, nullcontext

from feedline.cpu.kernels import run_rows
from feedline.datasets.dataset import Dataset
from feedline.distributed.cores import fair_share
from feedline.jit.background_compile import compiling_side_by_side
from feedline.ops.registry import jpeg_kernels, resizing_kernels
from feedline.plan.geometry import change_geometry
from feedline.storage import keyed_table, spans

_JPEG_NAME = re.compile(r"\.jpe?g\b", re.IGNORECASE)


def compiling_usual_kernels(dataset: Dataset | None, on_gpu: bool) -> AbstractContextManager[None]:
    """They are in the cache when the block ends. A wrong guess at the format only costs time."""
    if on_gpu or not run_rows.is_missing():
        return nullcontext()
    decoders = jpeg_kernels() if dataset and _JPEG_NAME.search(dataset.key(0)) else []
    slow = [*decoders[:1], run_rows, change_geometry, *decoders[1:], *resizing_kernels()]
    quick = [keyed_table.fetch, keyed_table.keep, spans.read_span]
    return compiling_side_by_side([*slow, *quick], fair_share())
