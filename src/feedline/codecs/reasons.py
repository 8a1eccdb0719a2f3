"""Why a file is left to Pillow: the values of `DECODING.reason`. Each format numbers its own."""

from feedline.jit import status
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record

JPEG_BAD_START = 1
JPEG_CUT = 2
JPEG_BAD_HEADER = 3
JPEG_BAD_METADATA = 4
JPEG_CODING = 5
JPEG_PRECISION = 6
JPEG_SAMPLING = 7
JPEG_SCANS = 8
JPEG_MASK = 9
JPEG_TOO_LARGE = 10
JPEG_BAD_SCAN = 11
JPEG_OVERFLOW = 12
JPEG_INCOMPLETE = 13

JPEG_WORDS = {
    JPEG_BAD_START: "it does not begin as a JPEG file does",
    JPEG_CUT: "it ends before its end marker",
    JPEG_BAD_HEADER: "its header is damaged or unusual",
    JPEG_BAD_METADATA: "its EXIF or other metadata is damaged or unusual",
    JPEG_CODING: "it uses arithmetic, lossless or hierarchical coding",
    JPEG_PRECISION: "its samples are not 8 bits deep",
    JPEG_SAMPLING: "its chroma subsampling is unusual",
    JPEG_SCANS: "its components are stored in separate scans, or it has over 64 scans",
    JPEG_MASK: "it is read as a mask",
    JPEG_TOO_LARGE: "it has too many pixels",
    JPEG_BAD_SCAN: "its compressed data is damaged",
    JPEG_OVERFLOW: "its coefficients lie outside the range of any real image",
    JPEG_INCOMPLETE: "its progressive scans leave some coefficients unfinished",
}

PNG_DAMAGED = 1
PNG_INTERLACED = 2
PNG_ANIMATED = 3
PNG_VERY_LARGE = 4
PNG_ORIENTATION = 5
PNG_COLOUR_KEY = 6
PNG_NO_LIBRARY = 7
PNG_DEEP_GREY = 8
PNG_DEEP_COLOUR_MASK = 9
PNG_SHALLOW_VALUES = 10

PNG_WORDS = {
    PNG_DAMAGED: "it is damaged, or breaks the PNG standard",
    PNG_INTERLACED: "it is interlaced",
    PNG_ANIMATED: "it is animated",
    PNG_VERY_LARGE: "it is very large",
    PNG_ORIENTATION: "its orientation is noted in an unusual way",
    PNG_COLOUR_KEY: "its alpha is asked for, and is given as one transparent colour",
    PNG_NO_LIBRARY: "libdeflate cannot be called directly on this system",
    PNG_DEEP_GREY: "it is 16-bit grey, and Pillow's own conversion is asked for",
    PNG_DEEP_COLOUR_MASK: "it has 16-bit colour",
    PNG_SHALLOW_VALUES: "it is read as values, and has fewer than 16 bits",
}

WEBP_NO_LIBRARY = 1
WEBP_NOT_PLAIN = 2
WEBP_NOT_RGB = 3
WEBP_DAMAGED = 4
WEBP_TRANSPARENT = 5

WEBP_WORDS = {
    WEBP_NO_LIBRARY: "this build of Pillow does not export libwebp",
    WEBP_NOT_PLAIN: "a WebP with animation, metadata, an alpha plane or spare bytes",
    WEBP_NOT_RGB: "a WebP that is not read as RGB",
    WEBP_DAMAGED: "a WebP that libwebp does not take",
    WEBP_TRANSPARENT: "a transparent WebP that is laid on a background",
}

# By Pillow's name for the format.
WORDS = {"JPEG": JPEG_WORDS, "PNG": PNG_WORDS, "WEBP": WEBP_WORDS}


@inlined
def leave_to_pillow(decoding: Record, reason: int) -> int:
    """Notes the reason, and returns the status that sends the file to Pillow."""
    decoding.reason = reason
    return status.NEEDS_PILLOW
