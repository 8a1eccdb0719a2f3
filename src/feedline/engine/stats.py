"""What a loader has done, and where its time went."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

# What a run's time can go to: its name in a verdict, and what to change if it is the limit.
STAGES = {
    "storage": (
        "storage",
        "copy the data to a local disk, pack small files with `feedline pack`, or raise threads=",
    ),
    "decoding": (
        "decoding",
        "give it more cores or device='cuda', or keep decoded images with CachePixels",
    ),
    "augmenting": (
        "augmenting",
        "give it more cores or device='cuda', or crop and shrink before the costly steps",
    ),
    "functions": (
        "your Python functions",
        "replace them with built-in steps or a Fused step, which do not hold the GIL",
    ),
    "transfer": (
        "the transfer to the device",
        "ask for larger batches, or for a smaller dtype such as float16",
    ),
    "consumer": (
        "the code that takes the batches",
        "the loader keeps up, so speed up the training step",
    ),
}
_ON_GPU = {  # the remedies that are left once the device is in use
    "decoding": "give it more cores, or keep decoded images with CachePixels",
    "augmenting": "give it more cores, or replace any steps that `stats.ran_on_cpu` names",
}
_KEEPING_UP = 0.9  # of the time in the consumer
_MANY_BY_PILLOW = 0.2  # at several times the cost, this share of the files is half of the work
_UNINDEXED = "give it more cores, or fill the cache beforehand with `feedline index`"
_BY_PILLOW = "many files are left to Pillow, so run `feedline check` to see which and why"


@dataclass
class Stats:
    """Totals since the loader was made, or since `reset`. Printed, it ends in the verdict."""

    batches: int = 0
    samples: int = 0
    skipped: int = 0
    decoded_by_pillow: int = 0
    decoded_on_gpu: int = 0
    gpu: str | None = None  # the device whose kernels carry out the steps, if any
    # On a GPU: why whole batches are made on the CPU and copied, if they are; and the samples that
    # were taken through an operation on the CPU because the GPU lacks it, by operation.
    gpu_fallback: str | None = None
    ran_on_cpu: Counter[str] = field(default_factory=Counter)
    # Summed over the threads: "storage", "decoding", "augmenting" and "functions".
    seconds: Counter[str] = field(default_factory=Counter)
    seconds_waited: float = 0.0  # by the consumer, for batches that were not ready
    # The consumer's thread's time within passes, by the one of `STAGES` that held it up.
    waited_for: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def split(self) -> dict[str, float]:
        """The share of the time that went to each stage. Work done ahead of time costs none."""
        total = sum(self.waited_for.values()) or 1
        return {stage: self.waited_for.get(stage, 0) / total for stage in STAGES}

    @property
    def bottleneck(self) -> str | None:
        """The stage that limits the run; None before the first batch."""
        split = self.split
        if split.pop("consumer") >= _KEEPING_UP:
            return "consumer"
        return max(split, key=split.__getitem__) if self.batches else None

    @property
    def verdict(self) -> str:
        """One sentence: what limits the run, and what to change."""
        if (stage := self.bottleneck) is None:
            return "No batch has been made yet."
        name, remedy = STAGES[stage]
        if stage == "decoding" and self.decoded_by_pillow > _MANY_BY_PILLOW * self.samples:
            remedy = _BY_PILLOW
        elif stage in _ON_GPU and self.gpu_fallback:
            remedy = f"give it more cores, since the GPU is not used ({self.gpu_fallback})"
        elif stage == "decoding" and self.decoded_on_gpu > self.samples / 2:
            remedy = _UNINDEXED
        elif stage in _ON_GPU and self.gpu:
            remedy = _ON_GPU[stage]
        return f"The run is limited by {name} ({self.split[stage]:.0%} of the time): {remedy}."

    def reset(self) -> None:
        """Starts the totals again, to leave out a first epoch, say."""
        for total in fields(self):
            value = getattr(self, total.name)
            if isinstance(value, dict):
                value.clear()
            elif isinstance(value, int | float):
                setattr(self, total.name, total.default)

    def __str__(self) -> str:
        shares = ", ".join(f"{stage} {share:.0%}" for stage, share in self.split.items())
        counts = f"{self.samples:,} samples in {self.batches:,} batches, {self.skipped:,} skipped"
        return f"{counts}\nTime: {shares}\n{self.verdict}"


class PassClock:
    """Divides the time of the consumer's thread, over one pass, into `Stats.waited_for`."""

    def __init__(self, stats: Stats) -> None:
        self._waited_for, self._charged_until = stats.waited_for, time.perf_counter()

    def charge(self, stage: str, seconds: float) -> None:
        self._waited_for[stage] += seconds
        self._charged_until += seconds

    @contextmanager
    def charging(self, stage: str | None) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if stage:
            self.charge(stage, time.perf_counter() - began)

    def share_rest(self, worked: Mapping[str, float]) -> None:
        """Shares all that is not yet charged among the stages, as a job's work was shared.

        What is longer than the work itself went on compiling, which is no stage's fault.
        """
        now, total = time.perf_counter(), sum(worked.values())
        rest, self._charged_until = max(now - self._charged_until, 0), now
        for stage, seconds in worked.items() if total else ():
            self._waited_for[stage] += seconds * min(rest / total, 1)
