"""One rank of a job that streams shards. It logs each batch, and the state after it."""

import json
import sys
import time
from pathlib import Path

import feedline as fl
from feedline import transforms as T

url, folder, state, pause_after = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
steps = [T.RandomResizedCrop(8)]
data = fl.open(url, cache=sys.argv[5])
loader = fl.Loader(data, steps, 3, "shards", shard="auto", window=4, threads=1, on_error="skip")
if state:
    loader.load_state_dict(json.loads(state))
rank, world = loader.shard
for step, batch in enumerate(loader, 1):
    valid = batch["valid"]
    line = {"index": batch["index"][valid].tolist(), "sum": int(batch["image"].sum())}
    line |= {"state": loader.state_dict(), "skipped": len(loader.errors)}
    (folder / f"{step}-{rank}.part").write_text(json.dumps(line))
    (folder / f"{step}-{rank}.part").rename(folder / f"{step}-{rank}.json")
    # The ranks keep step, as a collective would make them.
    while step == pause_after or len(list(folder.glob(f"{step}-*.json"))) < world:
        time.sleep(0.005)
