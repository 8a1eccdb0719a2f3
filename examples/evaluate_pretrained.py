"""Scores a pretrained timm model, with the preprocessing that it came with.

python examples/evaluate_pretrained.py imagenet/val --model resnet50.a1_in1k
"""

import argparse

import timm
import torch

import feedline as fl


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder for each of the model's classes, in its order")
    parser.add_argument("--model", default="resnet50.a1_in1k")
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    data = fl.open(args.data)
    model = timm.create_model(args.model, pretrained=True).to(device).eval()
    if data.num_classes != model.num_classes:  # or the labels would be numbered differently
        parser.error(f"the data has {data.num_classes} classes, and the model {model.num_classes}")

    first = among_five = 0
    with torch.inference_mode():
        for batch in fl.Loader(data, fl.recipes.for_model(model), args.batch_size, device=device):
            best = model(batch["image"]).topk(min(5, model.num_classes)).indices
            hits = best == batch["label"][:, None]
            first, among_five = first + hits[:, 0].sum(), among_five + hits.sum()
    print(f"top-1 {first / len(data):.2%}, top-5 {among_five / len(data):.2%}")


if __name__ == "__main__":
    main()
