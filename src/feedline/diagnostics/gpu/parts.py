"""The parts of the verification. Run as a module, it does one and prints the outcome as JSON."""

import json
import sys
from collections.abc import Callable
from functools import partial

from feedline.diagnostics.gpu import pixels, runs
from feedline.diagnostics.gpu.comparison import Failed

# Each takes the device's name, and returns what it found or raises `Failed`.
Part = Callable[[str], str]

SIDE_BY_SIDE: dict[str, Part] = {
    "decoding": pixels.decoding,
    **{group: partial(pixels.operations, group) for group in pixels.OPERATIONS},
    "batches": pixels.batches,
}
# These need the machine to themselves.
ALONE: dict[str, Part] = {"streams": runs.streams, "memory": runs.memory, "threads": runs.threads}


def main(name: str, device: str) -> None:
    try:
        outcome = True, (SIDE_BY_SIDE | ALONE)[name](device)
    except Failed as failure:
        outcome = False, str(failure)
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
