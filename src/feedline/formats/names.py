"""What the names of files, columns and folders say about their content."""

import re
from bisect import bisect_left

# Images that need an extra: its name, and the module that it installs.
EXTRA_FORMATS = {
    ".heic": ("heif", "pillow_heif"),
    ".heif": ("heif", "pillow_heif"),
    ".jxl": ("jxl", "pillow_jxl"),
}
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".bmp", ".gif", ".tif"),
    *(".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jpx", ".tga", ".pcx", ".qoi"),
    *EXTRA_FORMATS,
)
VALUE_SUFFIXES = ".npy", ".pfm"  # of files that can be targets, such as depth, but not images

# Patterns for whole column names, in lower case and without separators; the likeliest first.
IMAGE_COLUMNS = (
    r"(image|img|photo|picture|file)s?(file)?(name|path|url|uri)?|(rel|full)?path|fname|ur[il]",
    r"(image|img|photo|file)id|idcode",
    r"id|name|key",
)
LABEL_COLUMNS = (
    r"labels?",
    r"(class|label|category|target)(id|idx|index|number)",
    r"(class|label|category)name|class(es)?|targets?|categor(y|ies)|y",
    r"tags?|breed|species|diagnosis|predictionstring|synset|wnid",
)
MASK_COLUMNS = (r".*(mask|seg|trimap).*", r"(ann|label|target|gt|groundtruth).*")
SPLIT_COLUMNS = (r"split", r"set|subset|phase|partition|usage")
# These are never taken for labels just for being the only other column.
OTHER_COLUMNS = (r"(caption|text|prompt|description|comment)s?|width|height|index|unnamed\d+|",)

# What archivers and file servers leave among the data, without a leading dot.
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_hidden_path(path: str) -> bool:
    """Whether a relative path names a hidden file, or one in a hidden folder."""
    return any(map(is_hidden, path.split("/")))


def sort_visible(names: list[str]) -> None:
    """Sorts names and drops the hidden ones, which sorting has brought together."""
    names.sort()
    for first, after in (".", "/"), *((name, name + "\0") for name in _CLUTTER):
        del names[bisect_left(names, first) : bisect_left(names, after)]


def plain(name: object) -> str:
    """A column's name in lower case and without separators, as the patterns above expect it."""
    return re.sub(r"[\W_]", "", str(name)).lower()


def is_caption(field: str) -> bool:
    return re.fullmatch(r"te?xt|captions?|prompts?", plain(field)) is not None


def likeliest(columns: list[str], patterns: tuple[str, ...]) -> list[str]:
    """The columns that fit the first pattern that any fits."""
    for pattern in patterns:
        if fitting := [name for name in columns if re.fullmatch(pattern, plain(name))]:
            return fitting
    return []
