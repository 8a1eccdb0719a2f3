"""Applies the steps that mix a batch's samples, and any steps that are written after them."""

from typing import Any

import numpy as np

from feedline.cpu.backend import Executor
from feedline.datasets.dataset import Dataset
from feedline.datasets.samples import Samples
from feedline.datasets.views.relabel import refuse_outside
from feedline.errors import ConfigError, DataError
from feedline.jit.kernel import address_of
from feedline.ops.mix import mix
from feedline.plan.mixing import unmixed
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime.batches import Arrays
from feedline.runtime.job import MixedShapes
from feedline.storage.spans import SPAN

_KEPT_BATCHES = 4


class Mixing:
    """One run of batch steps, and through `_later` all that follows it."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, depth: int = 0, runs: int = 1) -> None:
        """`depth` runs of batch steps came before, and left `runs` outputs for this pipeline."""
        self._steps, self._dataset, self._depth = pipeline.batch_steps, dataset, depth
        self._interleaved = pipeline.options.layout != "CHW"
        self._members = [mixer for step in self._steps for mixer in step.members()]
        for mixer in self._members:
            if mixer.blends and dataset.has_masks:
                raise ConfigError(f"{mixer!r} would blend masks, which hold ids. Use CutMix.")
        counts = {mixer.num_classes for mixer in self._members} - {None}
        if len(counts) > 1:
            raise ConfigError(f"The steps that mix disagree on num_classes: {sorted(counts)}.")
        self._classes = counts.pop() if counts else dataset.num_classes
        self._executors: list[Executor] = []
        self._later = None
        if later := pipeline.later:
            outputs = runs * len(pipeline.rows_per_sample)
            self._executors = [Executor(later, 0) for _ in range(outputs)]
            self._later = Mixing(later, dataset, depth + 1, outputs) if later.batch_steps else None

    def apply(self, outputs: list[Arrays], batch: dict[str, Any], keys: np.ndarray) -> list[Arrays]:
        """Mixes the outputs in place and replaces the batch's labels. Returns the final outputs."""
        rng = np.random.default_rng([int(keys[0]) % (1 << 64), self._depth])
        count = len(keys)
        valid = np.flatnonzero(batch["valid"]) if "valid" in batch else np.arange(count)
        labels = self._soft_labels(batch, valid)
        height, width = self._by_sample(outputs[0].images, count).shape[2:4]
        for step in self._steps:
            picked = step.pick(rng)
            for mixer in picked if len(valid) else ():
                mixes, shares = unmixed(count), np.ones((count, 1), np.float32)
                mixes[valid], shares[valid, 0] = mixer.draw(rng, len(valid), height, width)
                mixes["partner"][valid] = valid[mixes["partner"][valid]]
                for images, masks in outputs:
                    _mix_scaled(self._by_sample(images, count), mixes, height, width)
                    if masks is not None:
                        _mix_scaled(
                            masks.reshape(count, -1, *masks.shape[1:], 1), mixes, height, width
                        )
                if labels is not None:
                    flat = labels.reshape(count, -1)
                    flat += (1 - shares) * (flat[mixes["partner"]] - flat)
            # A batch that is left unmixed still has the labels that the loss expects.
            smoothing = max(mixer.label_smoothing for mixer in picked or step.members())
            if smoothing and labels is not None and labels.ndim == 2:
                labels[valid] = labels[valid] * (1 - smoothing) + smoothing / labels.shape[1]
        if labels is not None:
            batch["label"] = labels
        if self._executors:
            outputs = [
                made
                for number, arrays in enumerate(outputs)
                for made in self._go_on(number, arrays, batch["index"], keys)
            ]
        return self._later.apply(outputs, batch, keys) if self._later else outputs

    def free(self) -> None:
        for executor in self._executors:
            executor.free()
        if self._later:
            self._later.free()

    def _by_sample(self, images: np.ndarray, count: int) -> np.ndarray:
        plane = images.shape[1:] if self._interleaved else (*images.shape[2:], 1)
        return images.reshape(count, -1, *plane)

    def _soft_labels(self, batch: dict[str, Any], valid: np.ndarray) -> np.ndarray | None:
        """A float32 copy, with a row for each class number. None if nothing has a label."""
        labels = batch.get("label")
        if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "biuf":
            return None
        if labels.ndim > 1 or labels.dtype.kind == "f":
            return labels.astype(np.float32)
        if not self._classes and (labels[valid] < 0).all():
            return None
        index = batch["index"][valid]
        refuse_outside(labels[valid], self._classes, lambda row: self._dataset.key(int(index[row])))
        rows = np.zeros((len(labels), self._classes), np.float32)
        rows[valid, labels[valid]] = 1
        return rows

    def _go_on(
        self, number: int, arrays: Arrays, index: np.ndarray, keys: np.ndarray
    ) -> list[Arrays]:
        """Runs the later steps on one output, whose rows are taken as samples in memory."""
        executor, rows = self._executors[number], len(arrays.images)
        each = rows // len(keys)
        masks = None if arrays.masks is None else arrays.masks.astype(np.int32)[..., None]
        samples = Samples(_spans(arrays.images), *([] if masks is None else [_spans(masks)]))
        own_keys = (keys[:, None] ^ (number * Builder.MOST_VIEWS + np.arange(each))).reshape(-1)
        job, worker = executor.job(samples, own_keys, [rows], rows, _KEPT_BATCHES), executor.hire()
        job.work(worker)
        for row, cause in job.failures.items():  # too late to skip it: others hold its pixels
            key = self._dataset.key(int(index[row // each]))
            raise DataError(f"{key}, after mixing: {cause}.") from cause.__cause__
        try:
            return job.arrays(0, worker)
        except MixedShapes:
            raise ConfigError(
                f"The steps after {self._steps[-1]!r} leave images of different sizes. "
                "Add one that gives one size, such as Resize((height, width)) or CenterCrop."
            ) from None
        finally:
            executor.dismiss(worker)


def _mix_scaled(batch: np.ndarray, mixes: np.ndarray, height: int, width: int) -> None:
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


def _spans(rows: np.ndarray) -> np.ndarray:
    spans, size = np.zeros(len(rows), SPAN), rows[0].nbytes
    spans["offset"], spans["size"] = address_of(rows) + size * np.arange(len(rows)), size
    spans["shape"], spans["item"] = rows.shape[1:], rows.itemsize
    return spans
