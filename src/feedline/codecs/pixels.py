"""An image or a mask in memory, as kernels see it."""

import numpy as np

# The value at (x, y, c) is at `address + x * x_stride + y * y_stride + c * c_stride`. Strides may
# be negative or zero, so crops, flips, turns, BGR order and repeated grey cost no copy.
PIXELS = np.dtype(
    [
        ("address", "i8"),
        ("width", "i8"),
        ("height", "i8"),
        ("channels", "i8"),
        ("item", "i8"),  # bytes in a value: 1 for uint8; 4 for float32 images and int32 masks
        ("x_stride", "i8"),
        ("y_stride", "i8"),
        ("c_stride", "i8"),
    ],
    align=True,
)
PIXELS_BYTES = PIXELS.itemsize

Colour = tuple[int, int, int]  # red, green and blue, from 0 to 255
PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
MAX_PIXELS = 1 << 28  # in one image, judged by its header
