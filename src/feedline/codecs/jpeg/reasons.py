"""Why a JPEG file is left to Pillow: the values of `DECODING.reason`."""

NOT_JPEG = 1
CUT = 2
BAD_HEADER = 3
BAD_METADATA = 4
CODING = 5
PRECISION = 6
SAMPLING = 7
SCANS = 8
MASK = 9
TOO_LARGE = 10
BAD_SCAN = 11
OVERFLOW = 12
INCOMPLETE = 13

WORDS = {
    NOT_JPEG: "it does not begin as a JPEG file does",
    CUT: "it ends before its end marker",
    BAD_HEADER: "its header is damaged or unusual",
    BAD_METADATA: "its EXIF or other metadata is damaged or unusual",
    CODING: "it uses arithmetic, lossless or hierarchical coding",
    PRECISION: "its samples are not 8 bits deep",
    SAMPLING: "its chroma subsampling is unusual",
    SCANS: "its components are stored in separate scans, or it has over 64 scans",
    MASK: "it is read as a mask",
    TOO_LARGE: "it has too many pixels",
    BAD_SCAN: "its compressed data is damaged",
    OVERFLOW: "its coefficients lie outside the range of any real image",
    INCOMPLETE: "its progressive scans leave some coefficients unfinished",
}
