"""The steps that mix a batch's samples, and any steps that are written after them."""

from typing import NamedTuple

import numpy as np

from feedline.cpu.backend import CpuBackend
from feedline.datasets.dataset import Dataset
from feedline.datasets.views.relabel import refuse_outside
from feedline.errors import ConfigError, DataError, MixedSizes
from feedline.ops.mix import mix
from feedline.plan.mixing import unmixed
from feedline.plan.pipeline import Builder
from feedline.runtime.backend import run_now
from feedline.runtime.batches import Array, Output
from feedline.runtime.objects.moved import MovedObjects
from feedline.runtime.objects.returned import stored_again
from feedline.runtime.request import BatchRequest, GivenSources, Sources
from feedline.runtime.workspace import Runtime
from feedline.type_hints import Batch


class Unmixed(NamedTuple):
    """A batch as the steps that mix take it."""

    outputs: list[Output]
    objects: list[MovedObjects]  # for each output, if the schema has any
    columns: Batch
    keys: np.ndarray
    epochs: np.ndarray
    sources: Sources


class Mixing:
    """One run of steps that mix, and through `_later` all the steps that follow it."""

    def __init__(
        self, runtime: Runtime, dataset: Dataset | None, depth: int = 0, inputs: int = 1
    ) -> None:
        """`depth` runs of such steps came before, and left `inputs` outputs for this pipeline."""
        pipeline, schema = runtime.pipeline, runtime.schema
        self._steps, self._depth = pipeline.batch_steps, depth
        self._layers = schema.layers
        self._interleaved = pipeline.options.layout != "CHW"
        mixers = [mixer for step in self._steps for mixer in step.members()]
        for mixer in mixers:
            if mixer.blends and any(layer.holds_ids for layer in schema.layers):
                raise ConfigError(f"{mixer!r} would blend masks, which hold ids. Use CutMix.")
            if mixer.blends and runtime.value_layer:
                raise ConfigError(f"{mixer!r} would blend targets that hold values. Use CutMix.")
            if pipeline.options.reports_geometry or pipeline.options.padding:
                raise ConfigError(
                    f"{mixer!r} puts two images in one, so it cannot be used with PadBatch, "
                    "ListBatch or ReportGeometry, which describe one."
                )
            if schema.objects and not mixer.joins_objects:
                raise ConfigError(f"{mixer!r} mixes labels, and not objects. Use DetectionMixUp.")
        if pipeline.later and pipeline.later.tiling:
            raise ConfigError(f"{pipeline.later.tiling!r} cannot follow {self._steps[-1]!r}.")
        self._mixes_labels = bool(mixers) and schema.objects is None
        counts = {mixer.num_classes for mixer in mixers} - {None}
        if len(counts) > 1:
            raise ConfigError(f"The steps that mix disagree on num_classes: {sorted(counts)}.")
        self._classes = counts.pop() if counts else dataset.num_classes if dataset else 0
        self._backends: list[CpuBackend] = []  # one for each output, to run the later steps
        self._later = None
        if pipeline.later:
            later, outputs = Runtime(pipeline.later, schema), inputs * len(pipeline.rows_per_sample)
            self._backends = [CpuBackend(later) for _ in range(outputs)]
            if pipeline.later.batch_steps:
                self._later = Mixing(later, dataset, depth + 1, outputs)

    def apply(self, unmixed_batch: Unmixed) -> tuple[list[Output], list[MovedObjects]]:
        """Mixes the outputs in place and replaces the batch's labels. Returns the final outputs."""
        outputs, objects, batch, keys, epochs, sources = unmixed_batch
        if batch["index"].ndim > 1:
            raise ConfigError(f"{self._steps[0]!r} cannot mix rows that have several sources.")
        rng = np.random.default_rng([int(keys[0]) % (1 << 64), self._depth])
        count = len(keys)
        valid = np.flatnonzero(batch["valid"]) if "valid" in batch else np.arange(count)
        labels = self._soft_labels(batch, valid, sources) if self._mixes_labels else None
        height, width = self._by_sample(outputs[0]["image"], count).shape[2:4]
        for step in self._steps:
            picked = step.pick(rng)
            for mixer in picked if len(valid) else ():
                mixes, shares = unmixed(count), np.ones((count, 1), np.float32)
                rows = (
                    valid if mixer.until_epoch is None else valid[epochs[valid] < mixer.until_epoch]
                )
                if not len(rows):
                    continue
                mixes[rows], shares[rows, 0] = mixer.draw(rng, len(rows), height, width)
                mixes["partner"][rows] = rows[mixes["partner"][rows]]
                if objects:
                    partners = np.where(mixes["keep"] < 1, mixes["partner"], np.arange(count))
                    objects = [part.joined(partners) for part in objects]
                for output in outputs:
                    for layer in self._layers:
                        planes = self._by_sample(output[layer.name], count, layer.holds_ids)
                        _mix_scaled(planes, mixes, height, width)
                if labels is not None:
                    flat = labels.reshape(count, -1)
                    flat += (1 - shares) * (flat[mixes["partner"]] - flat)
            # A batch that is left unmixed still has the labels that the loss expects.
            smoothing = max((m.label_smoothing for m in picked or step.members()), default=0)
            if smoothing and labels is not None and labels.ndim == 2:
                labels[valid] = labels[valid] * (1 - smoothing) + smoothing / labels.shape[1]
        if labels is not None:
            batch["label"] = labels
        if self._backends:
            made = [
                self._run_later_steps(number, objects[number] if objects else None, unmixed_batch)
                for number in range(len(outputs))
            ]
            outputs = [output for later, _ in made for output in later]
            objects = [part for _, later in made for part in later]
        if self._later:
            return self._later.apply(unmixed_batch._replace(outputs=outputs, objects=objects))
        return outputs, objects

    def free(self) -> None:
        for backend in self._backends:
            backend.free()
        if self._later:
            self._later.free()

    def _by_sample(self, images: Array, count: int, holds_ids: bool = False) -> Array:
        is_interleaved = self._interleaved and not holds_ids
        plane = images.shape[1:] if is_interleaved else (*images.shape[-2:], 1)
        return images.reshape(count, -1, *plane)

    def _soft_labels(self, batch: Batch, valid: np.ndarray, sources: Sources) -> np.ndarray | None:
        """A float32 copy, with a row for each class number. None if nothing has a label."""
        labels = batch.get("label")
        if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "biuf":
            return None
        if labels.ndim > 1 or labels.dtype.kind == "f":
            return labels.astype(np.float32)
        if not self._classes and (labels[valid] < 0).all():
            return None
        index = batch["index"][valid]
        refuse_outside(labels[valid], self._classes, lambda row: sources.key(int(index[row])))
        rows = np.zeros((len(labels), self._classes), np.float32)
        rows[valid, labels[valid]] = 1
        return rows

    def _run_later_steps(
        self, number: int, objects: MovedObjects | None, batch: Unmixed
    ) -> tuple[list[Output], list[MovedObjects]]:
        """Takes each image of one output as a source of its own."""
        output = batch.outputs[number]
        images = output["image"]
        index, keys, sources = batch.columns["index"], batch.keys, batch.sources
        each = len(images) // len(keys)
        layers = [
            values.astype(np.int32)[..., None] if layer.holds_ids else values
            for layer, values in zip(self._layers, output.values(), strict=True)
        ]
        mixed = GivenSources(*layers, objects=stored_again(objects) if objects else None)
        own_keys = (keys[:, None] ^ (number * Builder.MOST_VIEWS + np.arange(each))).reshape(-1)
        rows, epochs = np.arange(len(images)), np.repeat(batch.epochs, each)
        request = BatchRequest(rows, own_keys, sources=mixed, epochs=epochs)
        job = run_now(self._backends[number], [request])
        # A row that fails here cannot be skipped, because other rows hold its pixels.
        for row, cause in job.rows.failures.items():
            key = sources.key(int(index[row // each]))
            raise DataError(f"{key}, after mixing: {cause}.") from cause.__cause__
        try:
            return job.batches.take(0), job.batches.objects(rows[:, None])
        except MixedSizes:
            raise ConfigError(
                f"The steps after {self._steps[-1]!r} leave images of different sizes. "
                "Add one that gives one size, such as Resize((height, width)) or CenterCrop."
            ) from None


def _mix_scaled(batch: Array, mixes: np.ndarray, height: int, width: int) -> None:
    """Boxes were drawn for this height and width; other sizes get them in proportion."""
    if batch.shape[2:4] != (height, width):
        mixes = mixes.copy()
        for name in ("top", "bottom"):
            mixes[name] = np.rint(mixes[name] * (batch.shape[2] / height))
        for name in ("left", "right"):
            mixes[name] = np.rint(mixes[name] * (batch.shape[3] / width))
    if isinstance(batch, np.ndarray):
        mix(batch, mixes)
    else:
        from feedline.cuda.mix import mix as mix_on_gpu

        mix_on_gpu(batch, mixes)
