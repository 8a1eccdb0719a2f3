"""Compiles every kernel for the capability in the argument, and describes it."""

import json
import re
import sys

from feedline.cuda.compiler import compiled
from feedline.cuda.records import KERNELS

for name in KERNELS:
    kernel = compiled(name, divmod(int(sys.argv[1]), 10))
    code = kernel.asm
    found = {
        "name": name,
        "cubin": len(code["cubin"]),
        "scratch": kernel.metadata.global_scratch_size,
        "inexact": re.findall(r"\b(?:fma\.rn\.f\d+|\w+\.approx\S*|div\.full\S*)", code["ptx"]),
        "relayouts": code["ttgir"].count("convert_layout"),
    }
    print(json.dumps(found), flush=True)
