"""Feeds the JPEG decoder damaged files and indexes, between guard pages, and compares with Pillow.

    python -m benchmarks.fuzz_jpeg [--seconds 180] [--seed 0] [FILE ...]

A stray access ends the process. A file that fails a check is saved, and the run goes on.
"""

import argparse
import faulthandler
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline.errors import BadSample
from tests.support.jpeg import Decoder, NeedsPillow
from tests.support.jpeg_fuzz import check_file, mutated, seed_files, try_wrong_index


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="*", help="more files to start from")
    parser.add_argument("--seconds", type=float, default=180, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--failures", type=Path, default=Path(), help="the folder for those")
    args = parser.parse_args()
    faulthandler.enable()
    files = seed_files() + [path.read_bytes() for path in args.files]
    decoder, misled = Decoder(indexed=True, guard=True), Decoder(indexed=True, guard=True)
    for data in files:
        with suppress(NeedsPillow):
            decoder.decode(data)
    indexed = [(data, index) for data in files if (index := decoder.index_of(data))]
    rng, counts, start = np.random.default_rng(args.seed), Counter(), time.process_time()
    while time.process_time() - start < args.seconds:
        data = mutated(rng, files[rng.integers(len(files))])
        try:
            counts["equal to Pillow" if check_file(decoder, rng, data) else "left to Pillow"] += 1
        except (AssertionError, BadSample) as error:
            counts["failed"] += 1
            path = args.failures / f"failure-{args.seed}-{counts['failed']}.jpg"
            path.write_bytes(data)
            print(path, " ".join(str(error).split())[:100])
        if rng.random() < 0.25:
            try_wrong_index(misled, rng, *indexed[rng.integers(len(indexed))])
            counts["wrong indexes"] += 1
    print(dict(counts))
    raise SystemExit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
