"""A plan's boxes, for Python."""

import ctypes

import numpy as np


def stored_boxes(plan: np.void) -> np.ndarray:
    """A float32 [count, 4] copy. The memory that the plan points to must still be in use."""
    stored = ctypes.string_at(int(plan["boxes"]), 16 * int(plan["box_count"]))
    return np.frombuffer(stored, np.float32).reshape(-1, 4)
