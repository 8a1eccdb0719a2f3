"""Recognises shards, and hands them to the layout for their container."""

from importlib import import_module

from feedline.datasets.request import Request
from feedline.datasets.shard_files import base_name, container_of, find_shards, looks_like_shard
from feedline.datasets.source import Source
from feedline.errors import DataError
from feedline.formats.recognition import PARQUET, TAR, TFRECORD
from feedline.storage import urls

_MODULES = {TFRECORD: "tfrecords", TAR: "tars", PARQUET: "parquet"}
_FILES_TRIED = 8  # the first few may be empty or damaged


def recognise(request: Request) -> Source | None:
    files = find_shards(request)
    filled = [file for file in files if file.size > 0][:_FILES_TRIED]
    kinds = (container_of(file, request.storage).kind for file in filled)
    kind = next(filter(None, kinds), None)
    if kind is None:
        if not (files and looks_like_shard(files[0].path)):
            return None
        if not filled:
            raise DataError(f"{urls.public(files[0].path)} is empty. Write or download it again.")
        # Perhaps only its first header is damaged.
        name = base_name(files[0].path).lower()
        kind = TAR if ".tar" in name or ".tgz" in name else PARQUET if ".p" in name else TFRECORD
    try:
        layout = import_module(f"feedline.datasets.{_MODULES[kind]}")
    except ModuleNotFoundError as error:
        raise DataError(
            f"{urls.public(files[0].path)} is a Parquet file, which needs {error.name}. "
            "Install it: pip install pyarrow."
        ) from None
    return layout.open_shards(files, request)
