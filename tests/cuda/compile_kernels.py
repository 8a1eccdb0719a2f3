"""Compiles every kernel for the capability in the argument, and prints what came of each."""

import json
import re
import sys

import triton
from triton.backends.compiler import GPUTarget

from feedline.cuda.launch import kernel_named
from feedline.cuda.records import KERNELS


def compiled(name, capability):
    kernel = kernel_named(name)
    aligned = {(0,): [["tt.divisibility", 16]]}
    source = triton.compiler.ASTSource(
        kernel.function, {"memory": "*u8", "tasks": "i32"}, {}, aligned
    )
    return triton.compile(source, GPUTarget("cuda", capability, 32), kernel.options)


if __name__ == "__main__":
    for name in KERNELS:
        code = compiled(name, int(sys.argv[1])).asm
        found = {
            "name": name,
            "cubin": len(code["cubin"]),
            "inexact": re.findall(r"\b(?:fma\.rn\.f\d+|\w+\.approx\S*|div\.full\S*)", code["ptx"]),
            "relayouts": code["ttgir"].count("convert_layout"),
        }
        print(json.dumps(found), flush=True)
