"""The types in which intrinsics are written.

An intrinsic is an operation for kernels that emits its own LLVM code. Numba calls it with the
*types* of its arguments. It returns a `Lowering`: its signature for those types, and a function
that emits the code for their *values*.
"""

from collections.abc import Callable, Sequence

from llvmlite.ir import FunctionType, Value
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Type as LLVMType
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Context as Typing
from numba.core.typing import Signature

__all__ = [
    "Builder",
    "Context",
    "LLVMType",
    "Lowering",
    "Signature",
    "Type",
    "Typing",
    "Value",
    "Values",
    "call_llvm",
]

Values = Sequence[Value]
Lowering = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value | None]]


def call_llvm(builder: Builder, name: str, result: LLVMType, args: Values) -> Value:
    """Emits a call of one of LLVM's own intrinsics."""
    signature = FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)
