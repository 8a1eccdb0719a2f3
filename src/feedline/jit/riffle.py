"""The step from which transposes of vectors are made."""

from typing import Any

from feedline.jit.kernel import inlined
from feedline.jit.vector import zip_high, zip_low


@inlined
def riffle(r: Any) -> Any:
    """Interleaves eight vectors. Three riffles transpose them within each 16 bytes."""
    return (
        zip_low(r[0], r[4]), zip_high(r[0], r[4]), zip_low(r[1], r[5]), zip_high(r[1], r[5]),
        zip_low(r[2], r[6]), zip_high(r[2], r[6]), zip_low(r[3], r[7]), zip_high(r[3], r[7]),
    )  # fmt: skip
