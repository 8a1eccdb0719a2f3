import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import pytest
from numba.core.errors import TypingError

from feedline import FeedlineError
from feedline.jit.kernel import entry
from feedline.jit.numba_internals import REQUIREMENT


def test_the_advice_is_the_declared_requirement():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert REQUIREMENT in project["dependencies"]


def test_a_part_that_has_moved_is_named_with_the_remedy():
    code = (
        "from numba.core import codegen; del codegen.JITCodeLibrary\n"
        "import feedline; feedline.Loader"
    )
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "has no numba.core.codegen.JITCodeLibrary" in last.splitlines()[-1]
    assert last.endswith(f"pip install '{REQUIREMENT}'\n")


def test_a_failure_to_compile_is_put_down_to_numba_only_if_it_is_untested(monkeypatch):
    broken = entry(lambda x: x.nothing)
    with pytest.raises(TypingError):
        broken(1)
    monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(0, 99)))
    with pytest.raises(FeedlineError, match=r"could not compile a kernel.*nothing.*pip install"):
        broken(1)
