"""shuffle="shards" with two nodes' worth of processes. Each node has a cache of its own."""

import json
import signal
import time

import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.launching import ROOT, finish, start
from tests.support.streaming import downloads, write_set
from tests.support.web import serving

pytest.importorskip("aiohttp")

PROGRAM = ROOT / "tests/distributed/programs/streaming_rank.py"
SHARDS, EACH = 24, 7


def launch(site, folder, nodes, each, state="", pause_after=0):
    folder.mkdir()
    job = {"WORLD_SIZE": nodes * each, "LOCAL_WORLD_SIZE": each}
    caches = [folder.parent / f"node{node}" for node in range(nodes)]
    for cache in caches:
        if not cache.exists():  # Only the kernels are shared, since compiling them takes long.
            cache.mkdir(mode=0o700)
            (cache / "kernels").symlink_to(fl.open(site.folder).source.args.cache / "kernels")
    arguments = PROGRAM, site.url + "/", folder, state, pause_after
    return [start(*arguments, caches[r // each], RANK=r, **job) for r in range(nodes * each)]


def logged(folder, world):
    """For each rank, its steps."""
    counts = [len(list(folder.glob(f"*-{rank}.json"))) for rank in range(world)]
    assert len(set(counts)) == 1
    steps = range(1, counts[0] + 1)
    return [
        [json.loads((folder / f"{s}-{r}.json").read_text()) for s in steps] for r in range(world)
    ]


def indices(ranks):
    return [index for steps in ranks for step in steps for index in step["index"]]


def test_a_killed_job_resumes_exactly_and_on_other_nodes(tmp_path):
    paths = write_set(tmp_path / "set", shards=SHARDS, each=EACH)
    steps, local = [T.RandomResizedCrop(8)], fl.open(tmp_path / "set")
    options = {"window": 4, "ranks_per_node": 2}
    wanted = [list(fl.Loader(local, steps, 3, "shards", shard=(r, 4), **options)) for r in range(4)]
    with serving(tmp_path / "set") as site:
        ranks = launch(site, tmp_path / "first", 2, 2, pause_after=9)
        while len(list(tmp_path.glob("first/9-*.json"))) < 4:
            assert all(rank.poll() is None for rank in ranks), [finish(rank) for rank in ranks]
            time.sleep(0.02)
        for rank in ranks:
            rank.send_signal(signal.SIGKILL)
            finish(rank, succeeds=False)
        first, fetched = logged(tmp_path / "first", 4), downloads(site)
        del fetched["/000.tar"]  # whose start every rank looks at
        assert sum(fetched.values()) <= len(fetched) + 1  # One shard may lie on the border.
        assert len({json.dumps(steps[-1]["state"]) for steps in first}) == 1
        state = json.dumps(first[0][-1]["state"])

        list(map(finish, launch(site, tmp_path / "same", 2, 2, state)))
        for before, after, batches in zip(first, logged(tmp_path / "same", 4), wanted, strict=True):
            got = [(step["index"], step["sum"]) for step in before + after]
            assert got == [(b["index"].tolist(), int(b["image"].sum())) for b in batches]
        assert len(downloads(site)) < SHARDS * 2 // 3
        assert not list(tmp_path.glob("node*/copies/window/*"))  # nor what the kill left

        # One of the shards that are still to come is cut, and there is now a third node.
        late = set(range(SHARDS)) - {index // EACH for index in indices(first)} - {0}
        paths[cut := min(late)].write_bytes(paths[cut].read_bytes()[:4000])
        list(map(finish, launch(site, tmp_path / "other", 3, 1, state)))
    other = logged(tmp_path / "other", 3)
    seen = indices(first) + indices(other)
    lost = set(range(SHARDS * EACH)) - set(seen)
    assert len(seen) == len(set(seen)) and {index // EACH for index in lost} == {cut}
    assert sum(steps[-1]["skipped"] for steps in other) == len(lost)
