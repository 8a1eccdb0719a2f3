"""Takes every kernel up to its launch, for the capability in the argument, and describes it."""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from feedline.cuda.compiler import compiled, kernel_named
from feedline.cuda.records import KERNELS, TASK

absent_gpu = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
)
triton.runtime.driver.set_active(absent_gpu)

for name in KERNELS:
    function, *_, options = kernel_named(name)
    variants = [
        function.run(torch.empty(size, dtype=torch.uint8), at, grid=(1,), warmup=True, **options)
        for size, at in ((1, 0), (999, 1), (4096, 7 * TASK.itemsize))
    ]
    variants.append(compiled(name))  # What is compiled ahead has to be what is launched.
    code = variants[0].asm
    found = {
        "name": name,
        "variants": len(set(map(id, variants))),
        "cubin": len(code["cubin"]),
        "inexact": re.findall(r"\b(?:fma\.rn\.f\d+|\w+\.approx\S*|div\.full\S*)", code["ptx"]),
        "relayouts": code["ttgir"].count("convert_layout"),
    }
    print(json.dumps(found), flush=True)
