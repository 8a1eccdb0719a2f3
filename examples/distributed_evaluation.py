"""Scores a classifier on several ranks. The score is the one that a single process gives.

torchrun --nproc-per-node 4 examples/distributed_evaluation.py FOLDER WEIGHTS.pt
"""

import argparse
import os

import torch
import torch.distributed as dist
import torchvision

import feedline as fl


@torch.no_grad()
def score(model, data, device, batch_size=64):
    """How many samples the model gets right over all ranks, and how many there are."""
    steps = fl.recipes.imagenet(train=False)
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in fl.Loader(data, steps, batch_size, device=device, shard="auto"):
        right = model(batch["image"]).argmax(1) == batch["label"]
        totals[0] += (right & batch["valid"]).sum()  # padding would count a sample twice
        totals[1] += batch["valid"].sum()
    if dist.is_initialized():
        dist.all_reduce(totals)
    return totals.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with a subfolder of images for each class")
    parser.add_argument("weights", help="the model's state_dict, from torch.save")
    parser.add_argument("--model", default="resnet18", help="its name in torchvision")
    arguments = parser.parse_args()

    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    data = fl.open(arguments.folder)
    model = torchvision.models.get_model(arguments.model, num_classes=data.num_classes)
    model.load_state_dict(torch.load(arguments.weights, map_location="cpu", weights_only=True))
    right, seen = score(model.to(device).eval(), data, device)
    if dist.get_rank() == 0:
        print(f"top-1: {right / seen:.4%} ({right} of {seen})")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
