"""Small trees of files for tests that list them. Each file holds its own name."""

import os
from pathlib import Path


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
