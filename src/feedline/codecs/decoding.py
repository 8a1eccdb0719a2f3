"""The contract between our decoders and whoever calls them.

A format has an entry point that opens it and one or more that decode it. Each is given the address
of a `DECODING` record, takes its memory from the record's scratch, and returns a status. None reads
outside `data[:size]`. Whether one returns NEEDS_PILLOW depends on the bytes alone, and never on the
window.
"""

import numpy as np

from feedline.codecs.pixels import PIXELS
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, fill
from feedline.jit.scratch import take

# Slots in the table of decoders; `feedline.codecs.registry` fills them.
JPEG_OPEN, JPEG_BASELINE, JPEG_PROGRESSIVE = 0, 1, 2
JPEG_IDCT, JPEG_FAST_IDCT, JPEG_REDUCED_IDCT = 3, 4, 5  # these five serve the JPEG decoders
JPEG_PAINT, JPEG_PAINT_ANY = 6, 7
PNG_OPEN, PNG_DECODE = 8, 9
WEBP_OPEN, WEBP_DECODE = 10, 11
PNG_ON_BACKGROUND, PNG_DEEP = 12, 13
TIFF_OPEN, TIFF_DECODE = 14, 15
SLOTS = 16

# How a deep file, which has more than 8 bits, is decoded. 0 gives uint8, and the others float32.
BOUNDED = 1  # from 0 to 255, a range that the operations keep it in
UNBOUNDED = 2  # likewise, but it may have values past black and white
VALUES = 3  # as stored, with the file's own channels; this applies to files of any depth

DECODING = np.dtype(
    [
        # Set by the caller before opening.
        ("data", "i8"),
        ("size", "i8"),
        ("scratch", "i8"),
        ("decoder_table", "i8"),  # the table of decoders
        ("seek_store", "i8"),  # 0 to keep no index
        ("channels", "i8"),  # 1, 3 or 4, as Pillow converts to L, RGB or RGBA; 0 for a mask's ids
        ("fast_idct", "i8"),  # libjpeg's IFAST, as TensorFlow decodes
        ("draft", "i8", 2),  # the width and height to ask of Pillow's `draft`, or zeros
        ("as_pillow", "i8"),  # leave the file to Pillow if its `convert` gives other pixels
        ("background", "i8"),  # 0, or the opaque RGBA bytes on which transparent images are laid
        ("deep", "i8"),  # 0, or one of the three ways above
        ("white", "f8"),  # the stored value of a deep file that becomes 255, or 0 for its largest
        # Set by opening.
        ("depth", "i8"),  # `deep` if that applies to this file, and otherwise 0
        ("width", "i8"),  # as stored, not turned upright
        ("height", "i8"),
        ("orientation", "i8"),  # EXIF's 1 to 8
        ("decoder", "i8"),  # the slot that decodes this file
        ("header", "i8"),  # the address of the format's own record
        ("reason", "i8"),  # with NEEDS_PILLOW: why, as a number from `reasons`
        # Set by the caller before decoding: left, top, width, height; not empty, inside the image.
        ("window", "i8", 4),
        # Set by decoding: exactly the window, in scratch memory, with strides that suit the format.
        ("pixels", PIXELS),
    ],
    align=True,
)


@inlined
def take_header(decoding: Record, size: int) -> bool:
    """Points `decoding.header` at `size` zeros for the format's own record, if there is room."""
    decoding.header = take(decoding.scratch, size)
    if decoding.header:
        fill(decoding.header, 0, size)
    return decoding.header != 0
