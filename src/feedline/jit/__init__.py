"""Kernels: how they are declared, compiled and cached, and what they may call."""

from feedline.jit.numba_internals import require_internals

require_internals()
