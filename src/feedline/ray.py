"""A dataset after its steps, as a Ray Dataset for bulk jobs."""

import logging
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from feedline.audit.masks import checked_steps
from feedline.cache.location import CacheOption
from feedline.datasets.core.columns import encode
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.sharded import shard_starts
from feedline.datasets.schema import Schema
from feedline.engine.assembly import Result
from feedline.engine.engine import Engine
from feedline.engine.stand_ins import zeros_in_shape
from feedline.errors import ConfigError, FeedlineError
from feedline.jit.kernel import kernels_in
from feedline.loader import streaming
from feedline.ops.write import ITEM_BYTES
from feedline.order.sampling import Order
from feedline.order.sharding import BatchSchedule, Shard
from feedline.plan.pipeline import Pipeline
from feedline.runtime.request import BatchRequest
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, Transform, as_steps
from feedline.transforms.buckets import for_any_order
from feedline.type_hints import Batch, DtypeLike, Layout, OnError

try:
    import ray
    from ray.data import Datasource, ReadTask
    from ray.data.block import Block, BlockAccessor, BlockMetadata
except ImportError as error:
    raise ImportError("feedline.ray needs Ray Data: pip install 'ray[data]'") from error

_log = logging.getLogger("feedline")
_T = TypeVar("_T")
_OWN_COLUMNS = "key", "error"
# Ray's own choice of at least 200 tasks would spend more on starting them than on their images.
_FEWEST_TASK_ROWS, _MOST_TASK_ROWS, _TASKS_A_CORE = 64, 2048, 4


def read(
    dataset: Dataset,
    steps: StepsLike,
    *,
    seed: int = 0,
    dtype: DtypeLike | None = None,
    layout: Layout | None = None,
    on_error: OnError = "raise",
    batch_size: int = 32,
    threads: int = 1,
    cache: CacheOption = None,
    **ray_options: object,
) -> "ray.data.Dataset":
    """Returns a Ray Dataset of the samples after their steps, for bulk jobs such as embedding.

    Each sample is a row, with its "key" and what an unshuffled `Loader` with this seed gives for it
    in its first epoch, whichever task makes it. Tasks fetch remote shards whole, as
    `shuffle="shards"` does.

    Args:
        dataset: What `feedline.open` returns. Every node must find the data under the same path.
        steps: The transforms to apply. Those that work across a batch, such as `MixUp`, are
            refused.
        seed: Decides every random choice.
        dtype: As in `Loader`, except that Arrow has no bfloat16.
        layout: As in `Loader`.
        on_error: "raise" ends the job at a sample that cannot be loaded. "skip" gives it a row of
            zeros, and adds the columns "valid" and "error", which has the cause.
        batch_size: How many rows are made together. Use 1 if the images end in different sizes.
        threads: A task's threads, and the cores that it asks Ray for.
        cache: As in `Loader`.
        **ray_options: Passed to `ray.data.read_datasource`.

    Example:
        ```python
        from feedline.ray import read

        images = read(fl.open("photos"), fl.recipes.imagenet(train=False))
        batch = images.take_batch(8)
        ```
    """
    streams = isinstance(dataset, Dataset) and streaming.is_worth_streaming(dataset)
    reader = _Reader(
        dataset,
        for_any_order(
            checked_steps(
                streaming.first_shard(dataset) if streams else dataset, as_steps(steps), cache
            )
        ),
        arguments.numbers("seed", seed, (1,), int)[0],
        arguments.count("batch_size", batch_size),
        arguments.one_of("on_error", on_error, ("raise", "skip")) == "skip",
        dtype,
        layout,
        arguments.count("threads", threads),
        cache,
        streams,
    )
    pipeline = reader.engine().pipeline
    _check(dataset, pipeline)
    if pipeline.tiling:  # A mosaic takes its partners from any shard.
        reader.streams = streams = False
    # Put once, so that a node holds one copy of the listing however many tasks it runs.
    borders = np.unique(shard_starts(dataset.source)) if streams else np.array([0, len(dataset)])
    source = _Datasource(ray.put(reader), borders, _row_bytes(pipeline, dataset.schema))
    cores = int(ray.cluster_resources().get("CPU", 1))
    busy = min(_TASKS_A_CORE * cores // threads, math.ceil(len(dataset) / _FEWEST_TASK_ROWS))
    tasks = max(busy, math.ceil(len(dataset) / _MOST_TASK_ROWS))
    if streams and len(borders) - 1 >= cores // threads:  # Each shard then has one reader.
        tasks = min(tasks, len(borders) - 1)
    defaults = {"override_num_blocks": tasks, "num_cpus": threads}
    return ray.data.read_datasource(source, **defaults | ray_options)


def run_jobs(jobs: Sequence[Callable[[], _T]]) -> Iterator[_T]:
    """Runs each job as a Ray task with one core, and gives their results in order."""
    task = ray.remote(lambda job: job())
    for result in [task.remote(job) for job in jobs]:
        try:
            yield ray.get(result)
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, FeedlineError) else error) from None


@dataclass
class _Reader:
    """All that a Ray task needs to make a range of the rows."""

    dataset: Dataset
    steps: tuple[Transform, ...]
    seed: int
    batch_size: int
    skips: bool
    dtype: DtypeLike | None
    layout: Layout | None
    threads: int
    cache: CacheOption
    streams: bool

    def engine(self) -> Engine:
        return Engine(
            self.dataset,
            self.steps,
            cache=self.cache,
            dtype=self.dtype,
            layout=self.layout,
            threads=self.threads,
        )

    def results(self, engine: Engine, start: int, stop: int) -> Generator[Result, None, None]:
        requests = self.requests(engine, start, stop)
        if not self.streams:
            return engine.run(requests)
        steps = streaming.in_turn(self.dataset, requests, stop)
        return streaming.run_streamed(engine, steps, streaming.IN_TURN_WIDTH)

    def requests(self, engine: Engine, start: int, stop: int) -> Iterator[BatchRequest]:
        order = Order(len(self.dataset), same_draws=engine.pipeline.options.same_draws)
        for block in BatchSchedule(start, stop, self.batch_size, Shard(0, 1)).blocks():
            for places, valid in zip(block.places, block.valid, strict=True):
                with kernels_in(engine.cache):
                    indices, keys = order.at(self.seed, 0, places)
                yield BatchRequest(indices, keys, valid if self.skips else None)

    def columns(self, result: Result, engine: Engine) -> Batch:
        if result.errors and not self.skips:
            raise result.errors[0]
        indices, sources = result.request.indices.tolist(), result.request.sources or self.dataset
        columns: Batch = {"key": [_as_utf8(sources.key(i)) for i in indices]}
        for name, values in zeros_in_shape(result, engine).items():
            if name in self.dataset.schema.layer_names:
                columns |= _by_sample(name, values, engine.pipeline.rows_per_sample)
            elif name == "objects" and self.dataset.schema.objects:
                columns |= _object_columns(values)
            else:
                columns[name] = values
        if self.skips:
            causes = {error.index: _as_utf8(error.cause) for error in result.errors}
            columns["error"] = [causes.get(i, "") for i in indices]
        return columns


class _Datasource(Datasource):
    """Divides the samples into ranges, with one Ray task for each.

    The ranges end at `borders`, which are the edges of shards, if there are enough of those.
    """

    def __init__(self, reader: "ray.ObjectRef", borders: np.ndarray, row_bytes: int | None) -> None:
        super().__init__()
        self._reader, self._borders, self._row_bytes = reader, borders, row_bytes
        self._count = int(borders[-1])

    def get_name(self) -> str:
        return "Feedline"

    def estimate_inmemory_data_size(self) -> int | None:
        return self._row_bytes and self._row_bytes * self._count

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
    ) -> list[ReadTask]:
        parts = min(parallelism, self._count)
        edges = [self._count * i // parts for i in range(parts + 1)]
        if parts <= (shards := len(self._borders) - 1):
            edges = [int(self._borders[shards * i // parts]) for i in range(parts + 1)]
        tasks = []
        for start, stop in pairwise(edges):
            size = self._row_bytes and self._row_bytes * (stop - start)
            about = BlockMetadata(
                num_rows=stop - start, size_bytes=size, input_files=None, exec_stats=None
            )
            blocks = partial(_blocks, self._reader, start, stop)
            tasks.append(ReadTask(blocks, about, per_task_row_limit=per_task_row_limit))
        return tasks


def _blocks(reference: "ray.ObjectRef", start: int, stop: int) -> Iterator[Block]:
    """Runs in a Ray task, and gives a block for each batch of its range."""
    reader: _Reader = ray.get(reference)
    engine = reader.engine()
    failed = []
    with closing(reader.results(engine, start, stop)) as results:
        for result in results:
            failed += result.errors
            yield BlockAccessor.batch_to_block(reader.columns(result, engine))
    if failed:
        _log.warning(
            "feedline: %d samples, the first %r, are rows of zeros. See the columns 'valid' and "
            "'error'.",
            len(failed),
            failed[0].key,
        )


def _by_sample(
    name: str, outputs: np.ndarray | list[np.ndarray], rows_per_sample: list[int]
) -> Batch:
    """A column for each view, in which a sample's crops share its row."""
    if rows_per_sample == [1]:  # which may be the list of a `ListBatch`
        return {name: outputs}
    columns = {}
    for i, array in enumerate(outputs if isinstance(outputs, list) else [outputs]):
        crops = rows_per_sample[i]
        shaped = array.reshape(-1, crops, *array.shape[1:]) if crops > 1 else array
        columns[f"{name}_{i}" if isinstance(outputs, list) else name] = shaped
    return columns


def _object_columns(objects: Any) -> Batch:
    """Arrow holds arrays of unequal shapes only in columns of their own, such as "boxes"."""
    if isinstance(objects, dict):  # `PadObjects` has made them equal.
        return {"valid_objects" if name == "valid" else name: x for name, x in objects.items()}
    return {name: [image[name] for image in objects] for name in objects[0]}


def _as_utf8(text: str) -> str:
    """Escapes invalid bytes, which a file's name may have but Arrow's text may not."""
    return encode(text).decode(errors="backslashreplace")


def _row_bytes(pipeline: Pipeline, schema: Schema) -> int | None:
    """The size of a row's layers, or None if the transforms do not fix it."""
    id_bytes = 8 * sum(layer.holds_ids for layer in schema.layers)  # Ids are delivered as int64.
    if pipeline.options.grouping or pipeline.options.patching:
        return None
    images = 1 + ((pipeline.options.target_scale or 1) ** 2 if schema.target_layer else 0)
    total = 0
    for output, rows in enumerate(pipeline.rows_per_sample):
        if (shape := pipeline.fixed_shape(output)) is None:
            return None
        height, width, channels, item = shape
        item = ITEM_BYTES.get(pipeline.options.dtype or "", item)
        total += rows * height * width * (images * channels * item + id_bytes)
    return total


def _check(dataset: Dataset, pipeline: Pipeline) -> None:
    if not len(dataset):
        raise ConfigError("A dataset of 0 samples gives no rows.")
    if pipeline.batch_steps:
        raise ConfigError(
            f"{pipeline.batch_steps[0]!r} works across a batch, so rows would depend on how Ray "
            "divides the work. Leave it out."
        )
    options = pipeline.options
    if options.padding and options.padding.as_list and len(pipeline.views) > 1:
        raise ConfigError("Ray's rows cannot hold several views from ListBatch. Give one size.")
    if dataset.schema.objects and (
        len(pipeline.views) > 1 or options.object_form.arrangement == "flat"
    ):
        raise ConfigError(
            "A row of Ray's holds one image's objects, so leave out FlattenObjects and views."
        )
    if options.patching and not options.patching.most:
        raise ConfigError(
            f"{options.patching.step} joins the patches of a batch, and a row of Ray's holds one "
            "image. Put ListBatch in its place, and cut the patches where the model runs."
        )
    if options.dtype == "bfloat16":
        raise ConfigError("Arrow has no bfloat16. Use float16, or cast where the model runs.")
    if taken := [name for name in _OWN_COLUMNS if name in dataset.fields]:
        raise ConfigError(
            f"The field {taken[0]!r} has the name of a column that Feedline adds. Open the dataset "
            "without it."
        )
