"""What mixing does to a batch, as data: one record for each sample."""

import numpy as np

# Inside its box, a sample takes its partner's values. If `keep` is below 1 there is no box, and the
# sample becomes `keep * own + (1 - keep) * partner`, rounded on uint8. The partner's values are
# those from before any mixing. Each sample is the partner of exactly one sample, perhaps itself.
MIX = np.dtype(
    [
        ("partner", "i8"),
        ("keep", "f8"),
        ("left", "i8"),
        ("top", "i8"),
        ("right", "i8"),
        ("bottom", "i8"),
    ],
    align=True,
)


def unmixed(count: int) -> np.ndarray:
    """Records that leave each of `count` samples as it is."""
    mixes = np.zeros(count, MIX)
    mixes["partner"], mixes["keep"] = np.arange(count), 1
    return mixes
