"""Small trees of files for tests that list them. Each file holds its own name."""

import os
from pathlib import Path

from tests.support.shards import tar_bytes, write


def make_files(root, names):
    for name in names:
        path = Path(root) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(name))
    return root


def read_names(dataset, part="image"):
    """Which file each sample really reads."""
    return [os.fsdecode(sample[part]) for sample in dataset]


def read_labels(dataset):
    """The labels as samples deliver them."""
    return [sample["label"].tolist() for sample in dataset]


def make_tree(root, files):
    """`files` are names, or pairs of a name and its text."""
    make_files(root, [name for name in files if isinstance(name, str)])
    for name, text in (pair for pair in files if not isinstance(pair, str)):
        make_files(root, [name])
        (Path(root) / name).write_text(text)
    return root


def make_tar(path, files):
    """The same files as `make_tree`, in a tar."""
    pairs = [(name, name) if isinstance(name, str) else name for name in files]
    return write(path, tar_bytes({name: text.encode() for name, text in pairs}))


def labels_by_name(dataset):
    return dict(zip(read_names(dataset), read_labels(dataset), strict=True))
