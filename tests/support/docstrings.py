"""Reads and runs the parts of a docstring in Google's style."""

import inspect
import re
import textwrap

import numpy as np

import feedline as fl


def section(thing, title):
    """The text under a heading such as "Args", or "" if there is no such heading."""
    text = inspect.cleandoc(thing.__doc__ or "")
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n)*)", f"{text}\n", re.MULTILINE)
    return textwrap.dedent(found[1]).strip() if found else ""


def run_example(thing, **names):
    """Runs the example, with the imports that the manual assumes, and returns its variables."""
    example = re.fullmatch(r"```python\n(.+)```", section(thing, "Example"), re.DOTALL)
    assert example, "The docstring needs an example, in a block of Python."
    names |= {"fl": fl, "T": fl.transforms, "np": np, "__name__": __name__}
    exec(compile(example[1], "<example>", "exec"), names)
    return names
