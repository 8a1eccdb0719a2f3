"""Sets of small shards with counts, on a web server."""

import json
from collections import Counter

from tests.support.shards import parquet_bytes, slim_records, tar_bytes, webdataset_members, write

WRITERS = {
    "tar": lambda numbers: tar_bytes(webdataset_members(numbers)),
    "tfrecord": lambda numbers: b"".join(slim_records(numbers)),
    "parquet": parquet_bytes,
}


def write_set(folder, kind="tar", shards=12, each=8):
    """Sample `n` has the image `jpeg(n)` and the label `n % 3`. The counts are open_clip's."""
    paths = [folder / f"{shard:03}.{kind}" for shard in range(shards)]
    for shard, path in enumerate(paths):
        write(path, WRITERS[kind](range(shard * each, shard * each + each)))
    (folder / "sizes.json").write_text(json.dumps({path.name: each for path in paths}))
    return paths


def downloads(site):
    """How many times each shard has been asked for since the last call."""
    asked = [path for verb, path, _ in site.requests if verb == "GET"]
    site.requests.clear()
    return Counter(path for path in asked if path.endswith((*WRITERS, "gz")))
