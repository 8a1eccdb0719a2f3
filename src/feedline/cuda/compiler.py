"""Finds the Triton kernels by name, and compiles them for a GPU."""

from functools import cache
from importlib import import_module
from typing import Any

OLDEST_TRITON = 3, 4  # It came with PyTorch 2.8.


@cache
def kernel_named(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(import_module(f"feedline.cuda.kernels.{module}"), function)


def triton_obstacle() -> str | None:
    """Why the installed Triton cannot compile the kernels, if it cannot."""
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return (
            f"Triton {triton.__version__} is too old: the kernels need 3.4 or later, which comes "
            "with PyTorch 2.8"
        )
    return None


def compiled(name: str, capability: tuple[int, int]) -> Any:
    """Triton's compiled kernel, from its own cache if it is there.

    With the target and the arguments' types given, Triton needs neither a GPU nor a C compiler.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, aligned_memory = kernel_named(name), {(0,): [["tt.divisibility", 16]]}
    source = triton.compiler.ASTSource(
        kernel.function, {"memory": "*u8", "tasks": "i64"}, attrs=aligned_memory
    )
    target = GPUTarget("cuda", 10 * capability[0] + capability[1], 32)
    return triton.compile(source, target, kernel.options)
