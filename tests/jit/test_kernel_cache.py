import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import feedline
from feedline.jit import compiler, target
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.source_digest import imported_names
from feedline.ops import resample, write

PROBE = """
import logging
logging.basicConfig()
logging.getLogger("feedline").setLevel("DEBUG")

from feedline.jit.kernel import entry
from feedline.probe_callee import step

@entry
def probe(x):
    return step(x)
"""
CALLEE = "from feedline.jit.kernel import inlined\n@inlined\ndef step(x):\n    return x + {}\n"


def test_a_cached_kernel_is_reused_until_it_is_damaged_or_a_callee_changes(tmp_path):
    package = shutil.copytree(Path(feedline.__file__).parent, tmp_path / "feedline")
    (package / "probe.py").write_text(PROBE)
    environment = {"PYTHONPATH": str(tmp_path), "FEEDLINE_CACHE": str(tmp_path / "cache")}

    def run(increment):
        (package / "probe_callee.py").write_text(CALLEE.format(increment))
        command = [sys.executable, "-Bc", "from feedline.probe import probe; print(probe(1))"]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        return done.stdout.strip(), "compiling probe" in done.stderr

    assert run(1) == ("2", True)
    assert run(1) == ("2", False)
    (stored,) = (path for path in tmp_path.glob("cache/kernels/*") if path.stat().st_size > 99)
    stored.write_bytes(stored.read_bytes()[:-9])
    assert run(1) == ("2", True)
    assert run(5) == ("6", True)


@pytest.mark.parametrize(
    "importing",
    [
        "from feedline.probes import step",
        "from .callee import step",
        "from . import (  # a comment (with brackets)\n    callee,\n)",
        "import feedline.probes.callee as callee",
        "if True:\n    from feedline.probes.callee import step",
    ],
)
def test_the_key_follows_every_form_of_import(tmp_path, importing):
    package = tmp_path / "feedline"
    (package / "probes").mkdir(parents=True)
    (package / "jit").mkdir()
    shutil.copy(Path(feedline.__file__).parent / "jit/source_digest.py", package / "jit")
    (package / "__init__.py").touch()
    exports = "from feedline.probes.callee import step" * importing.endswith("probes import step")
    (package / "probes/__init__.py").write_text(exports)
    (package / "probes/caller.py").write_text(importing)
    code = (
        "from feedline.jit.source_digest import *; print(source_digest('feedline.probes.caller'))"
    )

    def digest(increment):
        (package / "probes/callee.py").write_text(CALLEE.format(increment))
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path)

    assert digest(1) == digest(1) != digest(2)


def test_the_key_misses_no_import_in_the_package():
    root = Path(feedline.__file__).parents[1]
    for path in (root / "feedline").rglob("*.py"):
        package, text = ".".join(path.parent.relative_to(root).parts), path.read_text()
        wanted = set()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                wanted |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                is_package = root.joinpath(*module.split(".")).is_dir()
                wanted |= {module, *(f"{module}.{a.name}" for a in node.names if is_package)}
        ours = {name for name in wanted if name.partition(".")[0] == "feedline"}
        assert ours <= set(imported_names(text, package)), path


def test_numba_disable_jit_leaves_kernels_compiled_and_a_users_functions_in_python():
    code = (
        "import numba\n"
        "from feedline.jit.kernel import entry\n"
        "print(entry(lambda x: min(x, 2) + round(x / 3))(10), type(numba.njit(lambda: 0)).__name__)"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["5", "function"]


def test_python_cannot_call_an_inner_kernel():
    @inlined
    def double(x):
        return 2 * x

    assert entry(lambda x: double(x))(4) == 8
    with pytest.raises(TypeError, match="is a kernel"):
        double(4)


def test_a_kernel_can_have_an_inner_function():
    @entry
    def scaled_sum(x, times):
        def scaled(value):
            return value * times

        return scaled(x) + scaled(1)

    assert scaled_sum(4, 3) == 15


@pytest.mark.skipif(target.WIDTH != 16, reason="wider vectors name x86's own instructions")
@pytest.mark.simd
def test_kernels_compile_for_arm():
    compiler.binding.initialize_all_targets()
    compiler.binding.initialize_all_asmprinters()
    arm = compiler.machine("aarch64-unknown-linux-gnu", "neoverse-n1")
    for entry_point in (resample.resample, write.writer(1, "float32", 3)):
        module = compiler.optimised_module(kernel(entry_point.function))
        module.triple = arm.triple
        assert ".4s" in arm.emit_assembly(module)  # four lanes of NEON


@pytest.mark.skipif(not target.TRIPLE.startswith("x86"), reason="needs an x86 target")
def test_x86_instructions_compile_for_avx512():
    """A machine without AVX-512 runs 64-byte vectors in halves, which never names these."""
    code = (
        "from feedline.ops.resample import resample\n"
        "from feedline.jit import compiler, kernel\n"
        "module = compiler.optimised_module(kernel.kernel(resample.function))\n"
        "print(compiler.machine().emit_assembly(module))"
    )
    cpu = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx2,+avx512bw"}
    assembly = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | cpu, text=True
    )
    for instruction in ("vpmaddubsw", "vpmaddwd", "vpackssdw", "vpackuswb"):
        assert re.search(rf"{instruction}\s.*zmm", assembly)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_beside_a_thread_that_loads_a_kernel_can_load_one_too():
    program = """if True:
        import os, signal, threading
        from feedline.jit import compiler
        from feedline.storage.keyed_table import fetch
        code = fetch._object_code()
        compiler.load(code)
        for _ in range(20):
            (thread := threading.Thread(target=compiler.load, args=(code,))).start()
            if (child := os.fork()) == 0:
                signal.alarm(20)
                compiler.load(code)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            thread.join()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
