"""What a loader has done, and where its time went."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    """Totals since the loader was made."""

    batches: int = 0
    samples: int = 0
    skipped: int = 0
    decoded_by_pillow: int = 0
    decoded_on_gpu: int = 0
    # On a GPU: why whole batches are made on the CPU and copied, if they are; and the samples that
    # were taken through an operation on the CPU because the GPU lacks it, by operation.
    gpu_fallback: str | None = None
    ran_on_cpu: Counter[str] = field(default_factory=Counter)
    # Summed over the threads: "storage", "decoding", "augmenting" and "functions".
    seconds: Counter[str] = field(default_factory=Counter)
    seconds_waited: float = 0.0  # by the consumer, for batches that were not ready
