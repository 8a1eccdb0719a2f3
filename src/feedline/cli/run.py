"""`feedline run`, which gives a script's own PyTorch loaders the fast path.

The command replaces itself with `python SCRIPT`, so signals, tracebacks and exit codes are the
script's own. `startup/sitecustomize.py` does the rest. It is found through PYTHONPATH, and so it
also reaches the ranks that torchrun, Lightning and `torch.multiprocessing.spawn` start.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from feedline.errors import ConfigError

# Whatever follows the script's name is the script's, even `--help`.
SETTINGS = {"allow_interspersed_args": False}

_STARTUP = str(Path(__file__).with_name("startup"))


def run(
    script: Annotated[str, typer.Argument(help="A Python file.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    module: Annotated[bool, typer.Option("-m", help="SCRIPT names a module.")] = False,
) -> None:
    """Run a script, with every PyTorch DataLoader that it makes on the fast path."""
    if not module and not os.path.exists(script):
        raise ConfigError(f"There is no script {script}. Give a Python file, or -m and a module.")
    if find_spec("torch") is None:
        raise ConfigError(
            f"PyTorch is not installed for {sys.executable}. "
            "Install Feedline in the environment that the script runs in."
        )
    options = _python_options()
    if options and (sys.flags.ignore_environment or sys.flags.no_site):
        raise ConfigError(
            "Python's -E, -I and -S keep the fast path from starting. "
            "Leave them out, or call feedline.torch.install() in the script."
        )
    paths = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *options, *(["-m"] if module else []), script, *(args or [])]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": paths})


def _python_options() -> list[str]:
    """The options in `python OPTIONS -m feedline`, such as the `-u` that torchrun gives."""
    before = sys.orig_argv[1 : -len(sys.argv)]
    return before[:-1] if before[-1:] == ["-m"] else []
