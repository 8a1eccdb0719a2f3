"""The ImageNet training job from a server, with a set ten times the room on disk."""

import atexit
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np

from benchmarks import nginx, peers
from benchmarks.harness import Measure, Race, epochs_of

SAMPLES, SHARD_MB, BATCH, WINDOW = 20_000, 8, 256, 16
_PEER_BATCHES = 4

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def samples(setup):
    """The photos many times over. A comment makes each file differ, so none shares an index."""
    photos = [data for path in setup.files() if (data := path.read_bytes())[:2] == b"\xff\xd8"]
    for number in range(SAMPLES):
        photo = photos[number % len(photos)]
        yield photo[:2] + b"\xff\xfe\0\x0a%08d" % number + photo[2:], number % len(photos)


def packed(setup, format):
    def make(folder):
        with tempfile.TemporaryDirectory(dir=setup.work) as files:
            for number, (data, label) in enumerate(samples(setup)):
                Path(files, f"{label:04}").mkdir(exist_ok=True)
                Path(files, f"{label:04}/{number}.jpg").write_bytes(data)
            options = "--format", format, "--shard-mb", str(SHARD_MB), "--seek-indexes"
            command = [sys.executable, "-m", "feedline", "pack", files, folder, *options]
            subprocess.run(command, check=True)

    return setup.made(f"stream-{format}", make)


def shards_in(folder):
    return sorted(folder.glob("shard-*"))


def size_of(folder):
    return sum(path.stat().st_size for path in shards_in(folder))


def room(setup):
    return size_of(packed(setup, "tfrecord")) // 10


def temporary():
    return Path(_until_exit.enter_context(tempfile.TemporaryDirectory()))


def new_node():
    """A cache that has nothing but compiled kernels."""
    from feedline.cache.location import cache_root

    (cache := temporary()).joinpath("kernels").symlink_to(cache_root() / "kernels")
    return cache


def server_for(setup):
    server = _until_exit.enter_context(nginx.serving(setup.work))
    server.as_s3()
    return server


def pattern(folder, base):
    names = [path.name for path in shards_in(folder)]
    return f"{base}/{folder.name}/shard-{{00000..{len(names) - 1:05}}}{names[0][11:]}"


def streamed(setup, source, cache, counts=None, **options):
    import feedline as fl

    data = fl.open(source, cache=cache, copy_gb=room(setup) / 1e9, counts=counts)
    options = {"threads": setup.threads, "window": WINDOW, "cache": cache} | options
    return fl.Loader(data, fl.recipes.imagenet(train=True), BATCH, "shards", **options)


def ours(format, scheme="http", seek_indexes=True):
    """Each epoch starts with an empty window, and with no seek index but those that travel."""

    def contestant(setup):
        folder, server = packed(setup, format), server_for(setup)
        source = pattern(folder, server.url if scheme == "http" else "s3:/")
        if seek_indexes:
            return epochs_of(streamed(setup, source, new_node()))
        stated = json.loads((folder / "feedline-counts.json").read_text())
        text = json.dumps(stated | {"has_seek_indexes": False})
        (counts := temporary()).joinpath("feedline-counts.json").write_text(text)
        return lambda: epochs_of(streamed(setup, source, new_node(), counts))()

    return contestant


def local(setup):
    import feedline as fl

    data, steps = fl.open(packed(setup, "tfrecord")), fl.recipes.imagenet(train=True)
    return epochs_of(fl.Loader(data, steps, BATCH, True, threads=setup.threads, cache=new_node()))


def decoded(data):
    from PIL import Image
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()]
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return T.Compose([*steps, T.Normalize(peers.MEAN, peers.STD)])(image)


def in_stretches(loader):
    """A peer is timed in stretches of one long pass, so its start is not counted."""
    batches = chain.from_iterable(repeat(loader))
    return lambda: sum(len(batch[1]) for batch in islice(batches, _PEER_BATCHES))


def webdataset(setup):
    import torch
    import webdataset as wds

    urls = pattern(packed(setup, "webdataset"), server_for(setup).url)
    data = wds.WebDataset(urls, shardshuffle=1000).shuffle(1000).to_tuple("jpg", "cls")
    data = data.map_tuple(decoded, int).batched(BATCH)
    return in_stretches(torch.utils.data.DataLoader(data, None, num_workers=setup.threads))


def litdata(setup):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata as ld
    from litdata.streaming import Cache, downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Our server has no certificate.

    def make(folder):
        writer = Cache(str(folder), chunk_bytes=SHARD_MB * 10**6)
        for number, (data, label) in enumerate(samples(setup)):
            writer[number] = {"image": data, "label": label}
        writer.done()
        writer.merge()

    folder, server = setup.made("stream-litdata", make), server_for(setup)
    data = ld.StreamingDataset(
        f"s3://{folder.name}",
        cache_dir=str(temporary()),
        shuffle=True,
        max_cache_size=room(setup),
        storage_options={"endpoint_url": server.url},
        transform=lambda sample: (decoded(sample["image"]), sample["label"]),
    )
    return in_stretches(ld.StreamingDataLoader(data, batch_size=BATCH, num_workers=setup.threads))


def mosaic(setup):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import streaming

    def make(folder):
        columns = {"image": "bytes", "label": "int"}
        with streaming.MDSWriter(
            out=str(folder), columns=columns, size_limit=SHARD_MB * 10**6
        ) as to:
            for data, label in samples(setup):
                to.write({"image": data, "label": label})

    class Decoded(streaming.StreamingDataset):
        def __getitem__(self, at):
            sample = super().__getitem__(at)
            return decoded(sample["image"]), sample["label"]

    folder = setup.made("stream-mosaic", make)
    server_for(setup)
    data = Decoded(
        remote=f"s3://{folder.name}",
        local=str(temporary()),
        shuffle=True,
        shuffle_block_size=WINDOW * SAMPLES // len(list(folder.glob("*.mds"))),
        num_canonical_nodes=1,
        batch_size=BATCH,
        predownload=BATCH,
        cache_limit=room(setup),
    )
    loader = streaming.StreamingDataLoader(data, batch_size=BATCH, num_workers=setup.threads)
    return in_stretches(loader)


def bytes_in(folder):
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(place, name))
    return total


def bytes_fetched(setup):
    """Two nodes of two ranks, which keep step."""
    folder, server = packed(setup, "tfrecord"), server_for(setup)
    nodes, source = [new_node(), new_node()], pattern(folder, server.url)
    options = {"ranks_per_node": 2, "threads": 1}
    ranks = [streamed(setup, source, nodes[r // 2], shard=(r, 4), **options) for r in range(4)]
    seen, most = [], 0
    passes, pool = [*map(iter, ranks)], _until_exit.enter_context(ThreadPoolExecutor(4))
    while all(batches := list(pool.map(next, passes, repeat(None)))):
        seen += [index for batch in batches for index in batch["index"][batch["valid"]]]
        most = max(most, *map(bytes_in, nodes))
    assert sorted(seen) == list(range(SAMPLES))
    sent, indexes = server.bytes_sent(), bytes_in(folder / "feedline-seek")
    return (
        f"{sent / size_of(folder):.3f}x the shards, or {sent / (size_of(folder) + indexes):.3f}x "
        f"with their seek indexes; a node's cache took at most {most / room(setup):.0%} of copy_gb"
    )


def server_alone(setup):
    """Shows that the server is not the limit."""
    from urllib.request import urlopen

    folder, server = packed(setup, "tfrecord"), server_for(setup)

    def fetch(path):
        with urlopen(f"{server.url}/{folder.name}/{path.name}") as reply:
            while reply.readinto(space):
                pass

    space, start = bytearray(1 << 20), time.perf_counter()
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(fetch, shards_in(folder)))
    seconds = time.perf_counter() - start
    return f"{size_of(folder) / seconds / 1e9:.1f} GB/s, or {SAMPLES / seconds:,.0f} images/s"


def linked(setup, name, count, shard):
    """Many shards that are links to one, with their counts."""

    def make(folder):
        import feedline as fl

        first = shard(folder)
        entry = {"samples": len(fl.open(first)), "size": first.stat().st_size}
        names = [f"{number:06}.tfrecord" for number in range(count)]
        for number, own in enumerate(names):
            if number % 50_000 == 0:  # A file can have only so many links.
                original = shutil.copy(first, folder / own)
            else:
                os.link(original, folder / own)
        stated = json.loads(first.with_name("feedline-counts.json").read_text())
        stated |= {"shards": dict.fromkeys(names, entry), "has_seek_indexes": False}
        (folder / "feedline-counts.json").write_text(json.dumps(stated))

    return setup.made(name, make), f"{{000000..{count - 1:06}}}.tfrecord"


def first_batch(setup, folder, names, batches):
    source = f"{server_for(setup).url}/{folder.name}/{names}"
    program = f"""if True:
        import itertools, time, feedline as fl
        from benchmarks.harness import resident_megabytes
        data = fl.open({source!r})
        batches = iter(fl.Loader(data, fl.recipes.imagenet(train=True), {BATCH}, "shards"))
        next(batches)
        print(time.time(), len(data))
        for _ in itertools.islice(batches, {batches}): pass
        print(resident_megabytes(peak=True))
    """
    start, environment = time.time(), os.environ | {"FEEDLINE_CACHE": str(new_node())}
    words = subprocess.check_output([sys.executable, "-c", program], env=environment)
    end, count, megabytes = map(float, words.split())
    return (
        f"{count:,.0f} samples; {end - start:.1f} s from starting Python to the first batch; "
        f"{megabytes:.0f} MB at most after {batches} more, batches included"
    )


def ten_thousand_shards(setup):
    first = shards_in(packed(setup, "tfrecord"))[0]
    return first_batch(setup, *linked(setup, "stream-10000", 10_000, lambda _: first), 20)


def a_billion(setup):
    def shard(folder):
        import feedline as fl
        from feedline.datasets.packing import pack
        from tests.support.images import encoded, photo

        images = [encoded(photo(16, 16, seed=n)) for n in range(100)] * 100
        return pack(fl.open(images, label=list(range(100)) * 100), temporary()).shards[0]

    return first_batch(setup, *linked(setup, "stream-billion", 100_000, shard), 200)


def classes_in_a_batch(setup):
    """ImageNet's sizes, stored class by class. Only the two orders run; no image is read."""
    import random

    from webdataset.filters import _shuffle

    from feedline.order.windowed import Deal, WindowedPass

    each_class, each_shard, count = 1280, 1250, 1_280_000
    starts, found = np.arange(0, count + 1, each_shard), []

    def classes(indices):
        batches = np.sort(np.reshape(indices, (-1, BATCH)) // each_class)
        return 1 + np.count_nonzero(np.diff(batches), axis=1).mean()

    for window in (1, 4, 8, 16, 32, 64, 256):
        order = WindowedPass(starts, window, 0, 0, Deal(0, 0, 1, 1))
        shards = np.random.default_rng(0).permutation(np.arange(count).reshape(-1, each_shard))
        held = window * each_shard
        theirs = list(_shuffle(iter(shards.ravel().tolist()), held, held, random.Random(0)))
        found.append(
            f"window {window}: {classes(order.indices(np.arange(count))):.1f}, and webdataset "
            f"with {held:,} samples in memory {classes(theirs):.1f}"
        )
    everything = classes(np.random.default_rng(0).permutation(count))
    return "; ".join([*found, f"a full shuffle {everything:.1f}"])


def rate_of(contestant, setup):
    from benchmarks.harness import images_per_second

    return f"{images_per_second(contestant, setup):,.0f} images/s"


PEERS = {"feedline, local": local, "webdataset": webdataset, "litdata": litdata, "mosaic": mosaic}
JOBS = [
    Race("stream-tfrecord", ours("tfrecord"), PEERS),
    Measure("stream-tar", partial(rate_of, ours("webdataset"))),
    Measure("stream-s3", partial(rate_of, ours("tfrecord", "s3"))),
    Measure("stream-unindexed", partial(rate_of, ours("tfrecord", seek_indexes=False))),
    Measure("stream-server", server_alone),
    Measure("stream-bytes", bytes_fetched),
    Measure("stream-first-batch", ten_thousand_shards),
    Measure("stream-billion", a_billion),
    Measure("stream-classes", classes_in_a_batch),
]
