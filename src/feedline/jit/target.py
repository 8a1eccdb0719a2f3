"""The processor that kernels are compiled for.

`NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` narrow it, as they do for Numba.
"""

import os

import numba
from llvmlite import binding

TRIPLE: str = binding.get_process_triple()
CPU_NAME: str = numba.config.CPU_NAME or binding.get_host_cpu_name()


def _features() -> str:
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system
        return ""


FEATURES = _features()


def has_feature(name: str) -> bool:
    return f"+{name}" in FEATURES.split(",")


# Bytes in the widest integer vector that the processor has.
NATIVE_WIDTH = 64 if has_feature("avx512bw") else 32 if has_feature("avx2") else 16

# Bytes in the kernels' vectors. Any width runs anywhere, which is how all three are tested.
WIDTH = int(os.environ.get("FEEDLINE_VECTOR_BYTES") or NATIVE_WIDTH)

# Whether kernels use x86's own instructions. 128-bit vectors take the portable forms, as on ARM.
X86 = min(WIDTH, NATIVE_WIDTH) >= 32


def describe() -> str:
    """All that decides the machine code, apart from the source."""
    return f"{TRIPLE} {CPU_NAME} {FEATURES} {WIDTH} {numba.__version__} {binding.llvm_version_info}"
