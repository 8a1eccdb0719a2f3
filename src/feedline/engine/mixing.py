"""The steps that mix a batch's samples, and any steps that are written after them."""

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
from feedline.runtime.request import BatchRequest, GivenSources, Sources
from feedline.runtime.workspace import Runtime
from feedline.type_hints import Batch


class Mixing:
    """One run of steps that mix, and through `_later` all the steps that follow it."""

    def __init__(
        self, runtime: Runtime, dataset: Dataset | None, depth: int = 0, inputs: int = 1
    ) -> None:
        """`depth` runs of such steps came before, and left `inputs` outputs for this pipeline."""
        pipeline, schema = runtime.pipeline, runtime.schema
        self._steps, self._depth = pipeline.batch_steps, depth
        self._interleaved = pipeline.options.layout != "CHW"
        mixers = [mixer for step in self._steps for mixer in step.members()]
        for mixer in mixers:
            if mixer.blends and any(layer.holds_ids for layer in schema.layers):
                raise ConfigError(f"{mixer!r} would blend masks, which hold ids. Use CutMix.")
            if runtime.tracks_geometry or pipeline.options.padding:
                raise ConfigError(
                    f"{mixer!r} puts two images in one, so it cannot be used with PadBatch, "
                    "ReportGeometry or coordinates, which describe one."
                )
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

    def apply(
        self, outputs: list[Output], batch: Batch, keys: np.ndarray, sources: Sources
    ) -> list[Output]:
        """Mixes the outputs in place and replaces the batch's labels. Returns the final outputs."""
        if batch["index"].ndim > 1:
            raise ConfigError(f"{self._steps[0]!r} cannot mix rows that have several sources.")
        rng = np.random.default_rng([int(keys[0]) % (1 << 64), self._depth])
        count = len(keys)
        valid = np.flatnonzero(batch["valid"]) if "valid" in batch else np.arange(count)
        labels = self._soft_labels(batch, valid, sources)
        height, width = self._by_sample(outputs[0]["image"], count).shape[2:4]
        for step in self._steps:
            picked = step.pick(rng)
            for mixer in picked if len(valid) else ():
                mixes, shares = unmixed(count), np.ones((count, 1), np.float32)
                mixes[valid], shares[valid, 0] = mixer.draw(rng, len(valid), height, width)
                mixes["partner"][valid] = valid[mixes["partner"][valid]]
                for output in outputs:
                    images, *id_layers = output.values()
                    _mix_scaled(self._by_sample(images, count), mixes, height, width)
                    for ids in id_layers:
                        _mix_scaled(ids.reshape(count, -1, *ids.shape[1:], 1), mixes, height, width)
                if labels is not None:
                    flat = labels.reshape(count, -1)
                    flat += (1 - shares) * (flat[mixes["partner"]] - flat)
            # A batch that is left unmixed still has the labels that the loss expects.
            smoothing = max(mixer.label_smoothing for mixer in picked or step.members())
            if smoothing and labels is not None and labels.ndim == 2:
                labels[valid] = labels[valid] * (1 - smoothing) + smoothing / labels.shape[1]
        if labels is not None:
            batch["label"] = labels
        if self._backends:
            outputs = [
                made
                for number, output in enumerate(outputs)
                for made in self._run_later_steps(number, output, batch["index"], keys, sources)
            ]
        return self._later.apply(outputs, batch, keys, sources) if self._later else outputs

    def free(self) -> None:
        for backend in self._backends:
            backend.free()
        if self._later:
            self._later.free()

    def _by_sample(self, images: Array, count: int) -> Array:
        plane = images.shape[1:] if self._interleaved else (*images.shape[2:], 1)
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
        self, number: int, output: Output, index: np.ndarray, keys: np.ndarray, sources: Sources
    ) -> list[Output]:
        """Takes each image of one output as a source of its own."""
        images, *id_layers = output.values()
        each = len(images) // len(keys)
        mixed = GivenSources(images, *(ids.astype(np.int32)[..., None] for ids in id_layers))
        own_keys = (keys[:, None] ^ (number * Builder.MOST_VIEWS + np.arange(each))).reshape(-1)
        request = BatchRequest(np.arange(len(images)), own_keys, sources=mixed)
        job = run_now(self._backends[number], [request])
        # A row that fails here cannot be skipped, because other rows hold its pixels.
        for row, cause in job.rows.failures.items():
            key = sources.key(int(index[row // each]))
            raise DataError(f"{key}, after mixing: {cause}.") from cause.__cause__
        try:
            return job.batches.take(0)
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
