"""Measures how fast a loader runs and what limits it, and draws a sample set to run it on."""

import copy
import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from feedline.datasets.dataset import Dataset
from feedline.diagnostics.viewing import EngineOptions, random_keys
from feedline.engine.engine import Engine
from feedline.engine.stats import Stats
from feedline.errors import DataError
from feedline.ops import registry
from feedline.runtime.buffers import BufferPool
from feedline.runtime.request import BatchRequest
from feedline.runtime.spread import spread_over
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, as_steps
from feedline.transforms.buckets import for_any_order
from feedline.type_hints import DeviceLike

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]

_SAMPLES_A_THREAD, _FEWEST_SAMPLES, _WARMING_SAMPLES = 1024, 4096, 32
_WARMING_SECONDS = 0.5
_SHAPE_SIDES = {"circle": 64, "hexagon": 6, "square": 4, "triangle": 3}
_SAMPLE_SIZES = (500, 375), (375, 500), (500, 333), (480, 480)


@dataclass(frozen=True)
class Timing:
    """The speed of one timed pass."""

    rate: float  # source images per second
    stats: Stats


@dataclass(frozen=True)
class Rates:
    """What `bench` measured."""

    first_epoch: Timing  # with no seek index, and writing one
    later_epochs: Timing
    indices: np.ndarray  # of the samples that both were timed on
    threads: int


def silent(title: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
    """A `Progress` that shows nothing."""
    return nullcontext(lambda amount: None)


def bench(
    dataset: Dataset,
    steps: StepsLike,
    batch_size: int = 256,
    seconds: float = 3.0,
    progress: Progress = silent,
    **options: Unpack[EngineOptions],
) -> Rates:
    """Times a random part of the data, for about `seconds` twice. `options` are the engine's.

    The seek index is a new one in a temporary folder, so the cache has no say in the result.
    """
    timed = partial(_timed, arguments.count("batch_size", batch_size), options.get("device"))
    pools: defaultdict[int, BufferPool] = defaultdict(BufferPool)

    def new_engine(index_cache: str) -> Engine:
        """Each has a seek index of its own, but they all use the same memory for batches."""
        numbers = itertools.count()
        return Engine(
            dataset,
            for_any_order(as_steps(steps)),
            index_cache=index_cache,
            new_pool=lambda: pools[next(numbers)],
            **options,
        )

    with tempfile.TemporaryDirectory() as scratch:
        warming = new_engine(f"{scratch}/warming")
        most = max(_SAMPLES_A_THREAD * warming.threads, _FEWEST_SAMPLES)
        chosen = spread_over(dataset, most + _WARMING_SAMPLES, 0)
        chosen, spare = chosen[:most], chosen[-_WARMING_SAMPLES:]
        timed(warming, [spare], np.inf, progress("Loading kernels", len(spare)))
        # Touching a batch's memory for the first time can cost more than all the work of so short
        # an epoch. A real one pays that only once, so it is paid here and the memory is reused.
        again = itertools.repeat(spare)
        timed(warming, again, min(seconds, _WARMING_SECONDS), progress("Warming memory", None))
        for attempt in _until_no_kernel_loads():
            engine = new_engine(f"{scratch}/{attempt}")
            first, seen, error = timed(
                engine, [chosen], seconds, progress("First epoch", len(chosen))
            )
        seen = np.unique(seen)
        if not len(seen):
            raise DataError(f"No sample can be loaded. The first is {error}.")
        with closing(engine):
            for _ in _until_no_kernel_loads():
                epochs = map(np.random.default_rng(0).permutation, itertools.repeat(seen))
                later, *_ = timed(engine, epochs, seconds, progress("Later epochs", None))
    return Rates(first, later, seen, engine.threads)


def wait_for(device: DeviceLike | None) -> None:
    """Waits until a GPU has finished its work, so that the clock includes it."""
    if str(device).startswith(("cuda", "mps")):
        import torch

        if torch.device(device).type == "cuda":
            torch.cuda.synchronize(device)
        else:
            torch.mps.synchronize()


def _until_no_kernel_loads() -> Iterator[int]:
    """Yields attempt numbers until an attempt has loaded no kernel.

    A rare file or random choice can have a kernel compiled during a timing, which spoils it.
    """
    before = None
    for attempt in itertools.count():
        loaded = registry.DECODERS.filled + registry.TABLE.filled
        if loaded == before:
            return
        before = loaded
        yield attempt


def _timed(
    batch_size: int,
    device: DeviceLike | None,
    engine: Engine,
    epochs: Iterable[np.ndarray],
    seconds: float,
    bar: AbstractContextManager[Callable[[int], None]],
) -> tuple[Timing, np.ndarray, str]:
    """Times one pass, which takes no new batch after `seconds`.

    Also returns the indices of the samples that it loaded, and its first error.
    """

    def requests() -> Iterator[BatchRequest]:
        left = np.zeros(0, np.int64)
        for number, epoch in enumerate(epochs):
            left = np.concatenate([left, epoch])
            keys = random_keys(len(left), number)
            while len(left) >= batch_size:
                yield BatchRequest(left[:batch_size], keys[:batch_size])
                left, keys = left[batch_size:], keys[batch_size:]
                if time.perf_counter() - start > seconds:
                    return
        if len(left):
            yield BatchRequest(left, keys)

    engine.stats.reset()
    with bar as advance:
        seen = []
        error = ""
        start = time.perf_counter()
        for result in engine.run(requests()):
            seen.append(np.asarray(result.batch["index"]))
            error = error or next((f"{e.key}: {e.cause}" for e in result.errors), "")
            advance(len(result.request.indices))
        wait_for(device)
        rate = engine.stats.samples / (time.perf_counter() - start)
    return Timing(rate, copy.deepcopy(engine.stats)), np.concatenate(seen), error


def write_sample(folder: Path, count: int = 512) -> Path:
    """Fills `folder` with labelled JPEGs about as large as ImageNet's, and returns it."""
    generator = np.random.default_rng(0)
    grain = Image.fromarray(generator.integers(0, 24, (600, 600, 1), np.uint8).repeat(3, axis=2))
    for i in range(count):
        shape, size = (
            list(_SHAPE_SIDES)[i % len(_SHAPE_SIDES)],
            _SAMPLE_SIZES[i // len(_SHAPE_SIDES) % len(_SAMPLE_SIZES)],
        )
        left, top = generator.integers(0, 100, 2).tolist()
        texture = grain.crop((left, top, left + size[0], top + size[1]))
        (folder / shape).mkdir(parents=True, exist_ok=True)
        picture = ImageChops.add(_scene(_SHAPE_SIDES[shape], size, generator), texture)
        picture.save(folder / shape / f"{i:04}.jpg", quality=92, subsampling=2 * (i % 3 == 0))
    return folder


def _scene(sides: int, size: tuple[int, int], generator: np.random.Generator) -> Image.Image:
    hills = generator.integers(30, 150, (4, 5, 3), np.uint8)
    scene = Image.fromarray(hills).resize(size, Image.Resampling.BILINEAR)
    x, y = (side * generator.uniform(0.35, 0.65) for side in size)
    ImageDraw.Draw(scene).regular_polygon(
        (x, y, min(size) * generator.uniform(0.2, 0.33)),
        sides,
        rotation=generator.uniform(0, 360),
        fill=tuple(generator.permutation([230, int(generator.integers(60, 230)), 60]).tolist()),
        outline="white",
        width=4,
    )
    return scene
