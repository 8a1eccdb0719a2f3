"""Why a PNG is left to Pillow."""

DAMAGED, INTERLACED, ANIMATED, VERY_LARGE, ORIENTATION, COLOUR_KEY, NO_LIBRARY = range(1, 8)
DEEP_GREY, DEEP_COLOUR_MASK = 8, 9

WORDS = {
    DAMAGED: "it is damaged, or breaks the PNG standard",
    INTERLACED: "it is interlaced",
    ANIMATED: "it is animated",
    VERY_LARGE: "it is very large",
    ORIENTATION: "its orientation is noted in an unusual way",
    COLOUR_KEY: "its alpha is asked for, and is given as one transparent colour",
    NO_LIBRARY: "libdeflate cannot be called directly on this system",
    DEEP_GREY: "it is 16-bit grey, and Pillow's own conversion is asked for",
    DEEP_COLOUR_MASK: "it has 16-bit colour",
}
