"""`feedline run` against `python`, in real processes."""

import json
import signal
from importlib.util import find_spec

import pytest

from tests.support.commands import refusal
from tests.support.launching import finish, start

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="not installed")
RUN = "-m", "feedline", "run"

DESCRIBE = """
import json, sys
heavy = [name for name in ("torch", "numba", "feedline") if name in sys.modules]
print(json.dumps([__name__, __file__, sys.argv, sys.path, sys.warnoptions, heavy]))
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "my script.py").write_text(text)
        return tmp_path / "my script.py"

    return write


@pytest.mark.parametrize("arguments", [[], ["--help", "-m", "--", "a b", "", "--json"], ["--"]])
def test_the_script_sees_what_it_sees_under_python(script, arguments):
    path, option = script(DESCRIBE), "-Wignore"
    plain = finish(start(option, path, *arguments))
    assert finish(start(option, *RUN, path, *arguments)) == plain


def test_a_module_runs_too(tmp_path):
    (tmp_path / "value.json").write_text("[1]")
    output = finish(start(*RUN, "-m", "json.tool", tmp_path / "value.json"))
    assert json.loads(output) == [1]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("raise SystemExit(7)", 7),
        ("open('no such file')", 1),
        ("import signal; signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_a_failure_is_the_scripts_own(script, text, code):
    path = script(text)
    process = start(*RUN, path)
    assert finish(process, succeeds=False) == finish(start(path), succeeds=False)
    assert process.returncode == code


def test_another_sitecustomize_still_runs(script, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('the cluster is set up')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    path = script("import sitecustomize; print(sitecustomize.__file__)")
    assert finish(start(*RUN, path)).endswith(finish(start(path)))


def test_mistakes_are_named():
    assert "no script trian.py" in refusal("run", "trian.py", "--epochs", "3")
    assert "Missing argument" in refusal("run")
