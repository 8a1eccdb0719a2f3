"""Runs the `feedline` command in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from feedline.cli import main


@dataclass
class Outcome:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        exit_code = main.run(list(map(str, arguments)))
    return Outcome(exit_code, stdout.getvalue(), stderr.getvalue())


def refusal(*arguments):
    """The one line that a mistake gives."""
    outcome = run(*arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, ""), outcome
    (line,) = [line for line in outcome.stderr.splitlines() if "compiling kernels" not in line]
    return line
