"""Python to machine code. It leans on Numba's private parts, which `numba_internals` lists.

Numba on its own optimises and assembles every function, then does so again inside each caller.
Here it stops at LLVM IR; an entry point is linked with its callees and optimised once.
"""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from types import BuiltinFunctionType, CodeType, SimpleNamespace
from typing import Generic, NoReturn, ParamSpec, TypeVar

from llvmlite import binding, ir
from numba import types
from numba.core import codegen, compiler, compiler_machinery, config, registry
from numba.core.compiler_lock import global_compiler_lock

from feedline.jit import target
from feedline.jit.lowering import Context, Signature, Type, Typing
from feedline.jit.numba_internals import suspecting_the_version

SYMBOL = "feedline_entry"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)
_WORD = ir.IntType(64)
_NUMBERS = types.Number, types.Boolean
_signatures: dict[tuple[object, ...], Signature] = {}
_engines: list[binding.ExecutionEngine] = []  # each owns the memory of its code

# If another thread held the lock during a fork, the child could never acquire it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    """Collects a kernel's LLVM IR, and neither optimises nor assembles it."""

    def add_llvm_module(self, module: binding.ModuleRef) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> SimpleNamespace:
        # Numba would store a Python environment in the code, which is not in memory.
        return SimpleNamespace(set_env=lambda name, environment: None)


class _PlainPassManager(compiler_machinery.PassManager):
    """Runs passes without the reports about them, which take a twentieth of the time."""

    def _runPass(
        self, index: int, step: compiler_machinery.CompilerPass, state: compiler.StateDict
    ) -> None:
        step.run_pass(state)


class _Pipeline(compiler.Compiler):
    """Those of Numba's passes that a kernel needs, writing into an `_UnoptimisedLibrary`."""

    def __init__(self, typing: Typing, context: Context, library: object, *rest: object) -> None:
        super().__init__(typing, context, _UnoptimisedLibrary(context.codegen(), "kernel"), *rest)

    def define_pipelines(self) -> list[compiler_machinery.PassManager]:
        (usual,) = super().define_pipelines()
        manager = _PlainPassManager(usual.pipeline_name)
        manager.passes = usual.passes
        # The search for inner functions is slow, and few kernels have any.
        if not any(isinstance(value, CodeType) for value in self.state.func_id.code.co_consts):
            manager.passes = [p for p in usual.passes if p[0].name() != "inline_closure_likes"]
        manager.finalize()
        return [manager]


class _Dispatcher(registry.CPUDispatcher):
    """Numba's side of a kernel, which compiles it for each signature."""

    def __init__(self, function: Callable[..., object], inline: bool) -> None:
        options = {
            "nopython": True,
            "error_model": "numpy",
            "_nrt": False,
            "no_cpython_wrapper": True,
            "no_cfunc_wrapper": True,
            "no_rewrites": True,
            "forceinline": inline,
        }
        with suspecting_the_version():
            super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def get_call_template(self, args: list[Type], kws: dict[str, Type]) -> tuple[object, ...]:
        # Numba would compile once for every constant argument; LLVM folds them anyway.
        return super().get_call_template([types.unliteral(arg) for arg in args], kws)


class Kernel(Generic[_Arguments, _Result]):
    """A function that only other kernels call.

    Its dispatcher is made on demand, since a process that finds its code in the cache needs none.
    """

    def __init__(self, function: Callable[_Arguments, _Result], inline: bool) -> None:
        update_wrapper(self, function)
        self.py_func, self._inline = function, inline

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{self.py_func.__name__} is a kernel: Python can only call an @entry")

    @cached_property
    def dispatcher(self) -> _Dispatcher:
        return _Dispatcher(self.py_func, self._inline)

    @property
    def _numba_type_(self) -> Type:
        return types.Dispatcher(self.dispatcher)


def python_function(value: object) -> Callable[..., object] | None:
    """The function behind a kernel or an intrinsic; None for anything else."""
    return value.py_func if isinstance(value, Kernel) else getattr(value, "_defn", None)


def machine(
    triple: str = target.TRIPLE, cpu: str = target.CPU_NAME, features: str = ""
) -> binding.TargetMachine:
    """LLVM's code generator for a processor, by default this one."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if cpu == target.CPU_NAME:
        features = target.FEATURES
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=cpu,
        features=features,
        opt=3,
        reloc="static" if triple.startswith("x86") else "default",
        jit=True,
    )


@contextmanager
def _remembered_typing() -> Iterator[None]:
    """Caches the types of operators on numbers.

    Numba tries dozens of templates for every `+`, which takes a fifth of its time.
    """
    resolve = types.BaseFunction.get_call_type

    def get_call_type(
        function: types.BaseFunction, context: Typing, args: list[Type], kws: dict[str, Type]
    ) -> Signature:
        is_operator = isinstance(function.typing_key, BuiltinFunctionType)
        if kws or not is_operator or not all(isinstance(arg, _NUMBERS) for arg in args):
            return resolve(function, context, args, kws)
        key = function, context, *args
        if key not in _signatures:
            _signatures[key] = resolve(function, context, args, kws)
        return _signatures[key]

    types.BaseFunction.get_call_type = get_call_type
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = resolve


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses the garbage collector, which would take a tenth of the time of compiling."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Overrides NUMBA_DISABLE_JIT, since kernels cannot run as Python.

    That setting is meant for debugging a user's own functions.
    """
    config.reload_config()  # or Numba would do so while compiling, and might undo the change
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


def _compile(kernel: Kernel[..., object], signature: Signature) -> None:
    kernel.dispatcher.compile(signature)


# Python maps a new block for its stack whenever a call crosses the end of the last, and unmaps it
# on return. Numba's deep recursion does that all the time, for a tenth of the time of compiling.
# A frame this large gets a block with as much room again.
_compile.__code__ = _compile.__code__.replace(co_stacksize=1 << 16)


def optimised_module(kernel: Kernel[..., object]) -> binding.ModuleRef:
    """The kernel and all that it calls, as one C function of int64s named `SYMBOL`."""
    arity = kernel.py_func.__code__.co_argcount
    signature = types.int64(*[types.int64] * arity)
    with global_compiler_lock, _jit_enabled(), _remembered_typing(), _without_collection():
        _compile(kernel, signature)
        result = kernel.dispatcher.overloads[signature.args]
        module = binding.parse_assembly(str(_wrapper(result, signature)))
        for library in _with_callees(result.library, {}):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for item in (*module.functions, *module.global_variables):
            if not item.is_declaration and item.name != SYMBOL:
                item.linkage = "internal"
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = True
        passes = binding.create_pass_builder(machine(), tuning)
        passes.getModulePassManager().run(module, passes)
    _refuse_python_runtime(module, kernel)
    return module


def object_code(kernel: Kernel[..., object]) -> bytes:
    with global_compiler_lock, suspecting_the_version():
        return machine().emit_object(optimised_module(kernel))


def load(code: bytes) -> int:
    """Maps object code into this process; returns the address of its function."""
    with global_compiler_lock, suspecting_the_version():
        # An engine must start with a module, and would take most of its time compiling that.
        empty = binding.parse_assembly("")
        engine = binding.create_mcjit_compiler(empty, machine())
        engine.remove_module(empty)
        empty.close()  # Freeing it takes llvmlite's own lock, which a fork must not inherit.
        del empty
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address(SYMBOL)


def _wrapper(result: compiler.CompileResult, signature: Signature) -> ir.Module:
    """A module with the C function `SYMBOL`, which calls the compiled kernel."""
    context = result.target_context
    module = context.create_module("entry")
    outer = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * len(signature.args)), SYMBOL)
    builder = ir.IRBuilder(outer.append_basic_block())
    inner = context.declare_function(module, result.fndesc)
    _, value = context.call_conv.call_function(
        builder, inner, signature.return_type, signature.args, outer.args
    )
    builder.ret(value)
    return module


def _with_callees(
    library: codegen.CodeLibrary, found: dict[codegen.CodeLibrary, None]
) -> dict[codegen.CodeLibrary, None]:
    """Adds the library and all that it calls to `found`, which serves as an ordered set."""
    if library not in found and library.name != "nrt":
        found[library] = None
        if isinstance(library, _UnoptimisedLibrary):
            for callee in library._linking_libraries:
                _with_callees(callee, found)
    return found


def _refuse_python_runtime(module: binding.ModuleRef, kernel: Kernel[..., object]) -> None:
    """Raises if the code needs Numba's runtime or Python's.

    A process that loads cached code has not set up Numba's runtime, and would abort.
    """
    for item in (*module.functions, *module.global_variables):
        if item.name.startswith(("numba", "NRT_", "Py", "_Py", "_ZN5numba")):
            raise TypeError(f"{kernel.py_func.__name__} needs {item.name}, which kernels lack")
