"""Calls `feedline.torch.install()` when a process of `feedline run` first iterates a DataLoader.

Python imports this file as it starts, and it imports neither torch nor Feedline by itself. So a
script can still set variables that torch reads on import. A process with no loader pays nothing.
"""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """An import finder that patches PyTorch's DataLoader as soon as its module has run."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "torch.utils.data.dataloader" or self._is_searching:
            return None
        self._is_searching = True  # The search below asks every finder, this one included.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _install_at_first_use(module.DataLoader)

        spec.loader.exec_module = execute_and_patch
        return spec


def _install_at_first_use(loader_class: Any) -> None:
    """Feedline cannot be imported yet, because torch is only half imported."""
    original = loader_class._get_iterator

    def install_and_iterate(loader: object) -> Iterator[object]:
        # Once this function has been replaced, it is called only by a wrapper of the original.
        if loader_class._get_iterator is not install_and_iterate:
            return original(loader)
        if importlib.util.find_spec("feedline") is None:  # The script has started another Python.
            warnings.warn(f"Feedline is not installed for {sys.executable}.", stacklevel=2)
            return original(loader)
        importlib.import_module("feedline.torch").install()
        _show_the_log()
        return loader_class._get_iterator(loader)

    loader_class._get_iterator = install_and_iterate


def _show_the_log() -> None:
    """Whoever uses the command wants to know whether it helped. A script's own level stands."""
    log = logging.getLogger("feedline")
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())


def _run_the_hidden_sitecustomize() -> None:
    """This file takes the place of any other of its name, such as Debian's or a cluster's."""
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = this
    else:
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Watcher())
    _run_the_hidden_sitecustomize()
