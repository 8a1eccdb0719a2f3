"""Fails clearly if Numba has moved the private parts that the compiler is built on.

pip only warns when a later install takes Numba past our upper bound, so that bound is not enough.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

import numba

from feedline.errors import FeedlineError

OLDEST, TOO_NEW = (0, 61), (0, 69)  # as in pyproject.toml
REQUIREMENT = "numba>={}.{},<{}.{}".format(*OLDEST, *TOO_NEW)

# What we import from `numba.core`, and the methods there that we call or override.
INTERNALS = {
    "base": ["BaseContext.declare_function"],
    "cgutils": ["get_or_insert_function", "memset", "raw_memmove", "unpack_tuple"],
    "codegen": [
        "JITCodeLibrary._get_module_for_linking",
        "JITCodeLibrary.add_llvm_module",
        "JITCodeLibrary.codegen",
        "JITCodeLibrary.finalize",
    ],
    "compiler": ["Compiler.define_pipelines", "CompileResult", "StateDict"],
    "compiler_lock": ["global_compiler_lock"],
    "compiler_machinery": ["CompilerPass.run_pass", "PassManager._runPass"],
    "config": ["DISABLE_JIT", "reload_config"],
    "datamodel": ["DataModelManager"],
    "registry": ["CPUDispatcher.get_call_template"],
    "types": ["BaseFunction.get_call_type", "Type"],
    "typing": ["Context", "Signature"],
    "typing.templates": ["AbstractTemplate", "infer_global"],
}


def require_internals() -> None:
    for module, names in INTERNALS.items():
        for name in names:
            try:
                resolve_name(f"numba.core.{module}:{name}")
            except (ImportError, AttributeError) as error:
                raise _unsupported(f"has no numba.core.{module}.{name}") from error


@contextmanager
def suspecting_the_version() -> Iterator[None]:
    """Names an untested Numba as the likely cause of an error. A part can change without moving."""
    try:
        yield
    except Exception as error:
        if OLDEST <= tuple(numba.version_info.short) < TOO_NEW:
            raise
        raise _unsupported(f"could not compile a kernel ({error!r:.200})") from error


def _unsupported(cause: str) -> FeedlineError:
    return FeedlineError(
        f"Numba {numba.__version__} {cause}. Feedline uses private parts of Numba, so install a "
        f"version that it is tested with: pip install '{REQUIREMENT}'"
    )
