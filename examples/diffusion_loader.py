"""Feeds an SDXL training loop from a folder of images, each with a caption in a .txt beside it.

It prints the buckets, and then what each step's model would be given. It saves the loader's
position at the end, so the next run resumes from there.

python examples/diffusion_loader.py DATA --size 1024
torchrun --nproc-per-node 8 examples/diffusion_loader.py DATA
"""

import argparse
import json
import os
from pathlib import Path

import torch

import feedline as fl


def train_on(pixels, captions, time_ids):
    """Your step goes here: encode the pixels and the captions, add noise, and call the UNet."""
    print(f"{tuple(pixels.shape)} {time_ids[0].tolist()} {captions[0]!r:.60}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=100, help="to take in this run")
    parser.add_argument("--state", type=Path, default=Path("loader.json"))
    args = parser.parse_args(arguments)
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"

    data = fl.open(args.data, fields=["txt"])
    steps = fl.recipes.diffusion(train=True, size=args.size)
    loader = fl.Loader(
        data, steps, args.batch_size, shuffle=True, epochs=None, device=device, shard="auto"
    )
    for (height, width), count in loader.buckets.items():
        print(f"bucket {width}x{height}: {count} images")
    if args.state.exists():
        loader.load_state_dict(json.loads(args.state.read_text()))

    for _, batch in zip(range(args.steps), loader, strict=False):
        time_ids = torch.cat([batch["original_size"], batch["crop_top_left"], batch["size"]], dim=1)
        # With several ranks, a bucket's last batch may have padding, where "valid" is False.
        train_on(batch["image"], batch["txt"], time_ids)
    if loader.shard.rank == 0:
        args.state.write_text(json.dumps(loader.state_dict()))


if __name__ == "__main__":
    main()
