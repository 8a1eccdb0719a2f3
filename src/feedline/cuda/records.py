"""The records that staging writes and the GPU reads.

A row becomes an *upload*: the bytes to send, and the *tasks* that turn them into its views. A task
is one kernel's work on one image. At first its addresses count from the start of the upload, or
from `WORK` for memory that only the GPU touches. `lay_out_wave` later gives the upload a place on
the GPU, and converts them.
"""

import numpy as np

from feedline.codecs.pixels import PIXELS
from feedline.plan.operations import MOST_CHANNELS, OPERATION

WORK = 1 << 44

# The kernels, by module and name. A task gives its kernel's place in this list.
KERNELS = (
    "memory.clear",
    "huffman.walk",
    "huffman.add_up",
    "huffman.decode_and_check",
    "huffman.decode",
    "idct.accurate",
    "idct.fast",
    "paint.paint",
    "memory.pack",
    "resample.words",
    "resample.floats",
    "opencv.resize",
    "opencv.hsv",
    "pad.pad",
    "values.scale",
    "values.permute",
    "values.premultiply",
    "values.unpremultiply",
    "measure.summarise",
    "measure.flatten_histogram",
    "colour.curve",
    "colour.mix",
    "float_colour.curve",
    "float_colour.mix",
    "blur.sharpen",
    "blur.bell",
    "blur.box",
    "warp.nearest",
    "warp.slide",
    "warp.bilinear",
    "warp.bicubic",
    "erase.erase",
    "output.write",
    "output.write_mask",
    "mixing.mix",
)
number_of = KERNELS.index

# On the GPU, a uint8 image has a 32-bit word for each pixel, and a float32 one a plane for each
# channel. What was uploaded is [H, W, C] until some kernel needs words.
TASK = np.dtype(
    [
        ("kernel", "i8"),
        ("level", "i8"),  # it runs after every task of a lower level
        ("size", "i8"),  # in the kernel's own units; most count the pixels of the result
        ("upload", "i8"),  # addresses within `details` count from here
        ("source", PIXELS),
        ("target", "i8"),
        ("extra", "i8"),  # more working memory, for kernels that need it
        ("width", "i8"),  # of the result
        ("height", "i8"),
        ("channels", "i8"),
        ("item", "i8"),
        ("details", "u1", OPERATION.itemsize),  # the plan's operation, or one of the records below
    ],
    align=True,
)
DETAILS_AT = TASK.fields["details"][1]  # type: ignore[index]


def _words(*fields: str | tuple[str, int], kind: str = "i8") -> np.dtype:
    """A record whose fields all have one type. A field is a name, or a name and a length."""
    return np.dtype([(f, kind) if isinstance(f, str) else (f[0], kind, f[1]) for f in fields])


# The record with which an upload begins.
UPLOAD = _words(
    "row",
    "size",  # of all that is uploaded, from this record to the last task
    "work",
    "tasks",
    "count",
    # For a JPEG that has no seek index yet:
    "pieces",
    "piece_count",
    "data",
    "file_key",
    "file_size",
    "scan_size",
)

# Pinned memory that the threads of a job append uploads to.
BLOCK = _words(
    "start",
    "size",
    "claimed",  # by the uploads, and for the sorted tasks and the seek results that follow them
    "filled",  # by the uploads
    "needed",  # on the GPU, to send them all in one wave
)

ROWS_OF_TAPS = _words("taps", "pitch", "most", "origin", "is_down")
TAPS_OF_BOTH_AXES = _words("x_taps", "y_taps", "left", "top")

# One pass of a blur. A bell has float32 `weights`, and a box has the rest of a `BOXES`.
BLUR_PASS = _words("is_down", "radius", "weights", "inner", "outer")

# A nearest warp reads output (x, y) at column x's place plus row y's: pairs of int64s, as x and y.
WARP_PLACES = _words("columns", "rows", "fill")

# What `measure.summarise` leaves in a task's `extra`.
SUMMARY = _words(*[(name, MOST_CHANNELS) for name in ("mean", "low", "high")], "grey", kind="f8")

WRITING = np.dtype(
    [
        ("slot", "i8"),  # its number in the job, by which `lay_out_wave` finds the next two
        ("batch_width", "i8"),
        ("batch_plane", "i8"),  # the pixels of one image in the batch, with any padding
        ("dtype", "i8"),
        ("interleaved", "i8"),
        ("scale", "f8", MOST_CHANNELS),
        ("shift", "f8", MOST_CHANNELS),
    ]
)

MIXING = _words("first", "length", "dtype")  # a cycle of partners

# A JPEG scan, as the Huffman kernels see it.
SCAN = _words(
    "data",  # unstuffed
    "codes",  # int16s: the entries of all Huffman tables
    ("dc", 3),  # for each component: its table's first entry << 16 | its `slide`
    ("ac", 3),
    "places",  # for each component and coefficient, an int32 as described below
    "runs",  # RUNs, or PIECEs
    "seek_results",  # set by `lay_out_wave`; an offset in the wave's memory
    "luma",  # blocks in an MCU
    "blocks",
    "columns",
    "left",  # the MCUs whose coefficients are kept
    "top",
    "right",
    "bottom",
)

# A Huffman table's entry for the next 16 bits `w` has the index max(w >> SHORT_SHIFT, w - slide),
# so that short codes need few entries and long ones are still told apart.
# An entry is: bits to drop | bits in the value << 5 | zeros before the value << 9.
SHORT_SHIFT = 6
END_OF_BLOCK = 63  # as a number of zeros
NO_CODE = -(1 << 15) | 16

# A coefficient's entry in `places` is: its place in the block | quantiser << 6 | factor << 17.
# The factor is what the IDCT wants it multiplied by; the quantiser is for checking it.

# What one thread decodes. Bits count from `SCAN.data`, and no code begins at or after `limit`.
RUN = _words("bit", "limit", "mcu", "count", ("dc", 3), kind="i4")

# Without an index, a scan is cut into pieces at arbitrary bytes. None spans two restart intervals.
PIECE = _words(
    "bit",
    "stop",  # it ends with the first MCU that ends here or later; 0 if it is its interval's last
    "limit",  # where the interval's data ends
    "head",  # the interval's first piece
    "mcu",  # the interval's first MCU, and the one after its last
    "last_mcu",
    "in_file",  # where `bit` is in the stuffed scan, in bytes
    kind="i4",
)
# What walking a piece found. `sums` are its MCUs, and the DC differences of each component.
FOUND = _words("walked", "end", ("sums", 4), ("before", 4), kind="i4")
# The seek point at which a piece begins. `bit` is -1 if the piece failed the GPU's checks.
SEEK_RESULT = _words("bit", "mcu", ("dc", 3), kind="i4")

# How a JPEG's blocks of samples become the pixels of a window.
PAINTING = _words(
    "across",  # 1 where chroma is subsampled, else 0
    "down",
    "blocks",
    "columns",  # of the MCUs that were kept
    "left",  # of the window, from the first of those, in pixels
    "top",
    "last_x",  # the image's last chroma sample, from the same place
    "last_y",
)

# What all rows of a job are staged with.
STAGE = _words(
    "block",
    "room",  # the address of an int64: the bytes for making an upload in. It grows, for all jobs
    "most_work",  # for one row
    "most_tasks",
    "least_on_cpu",  # one of the three below
    "on_cpu",  # for each row, an int64: which of the three the CPU did
    "lacking",  # likewise: an operation that the GPU lacks, or NO_KIND
    "has_stager",  # a byte for each kind of operation: whether the GPU has it
    "stagers",  # the table of entry points that add their tasks
)
NOTHING, DECODING, EVERYTHING = range(3)

# Statuses of our own, after those of `jit.status`.
BLOCK_FULL, UPLOAD_FULL, DECLINED = 100, 101, 102

# A wave is those uploads of a block that are on the GPU together.
WAVE = _words(
    "start",  # the address of the first upload
    "end",  # the address after the block's last upload
    "size",  # of its memory on the GPU: uploads, tasks, seek results and work, in that order
    "levels",
    "launches",  # room for a LAUNCH for each level and kernel
    "job",  # the address of the JOB, which has each slot's place in its batch
    # `lay_out_wave` sets the rest.
    "stop",  # the address after the wave's last upload
    "needed",  # on the GPU, by its uploads and by the next one if that did not fit
    "task_bytes",
    "seek_bytes",
)

# One kernel's tasks at one level: their range, and the largest and the total of their sizes.
LAUNCH = _words("kernel", "first", "count", "largest", "total")
