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
    # Summed over the threads: "storage", "decoding", "augmenting" and "functions".
    seconds: Counter[str] = field(default_factory=Counter)
    seconds_waited: float = 0.0  # by the consumer, for batches that were not ready
