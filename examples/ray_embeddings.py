"""Embeds every image of a dataset with Ray Data, and writes the vectors to Parquet.

    python examples/ray_embeddings.py DATA OUT --weights resnet18.pt

The output has a row for each sample. A file that cannot be loaded has a null embedding and its
cause under "error". DATA and OUT must be the same on every node: a shared disk or a bucket.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import ray.data
import torch
import torchvision

import feedline as fl
import feedline.ray


class Embed:
    def __init__(self, weights):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = torchvision.models.resnet18(num_classes=len(weights["fc.bias"]))
        self.model.load_state_dict(weights)
        self.model.fc = torch.nn.Identity()
        self.model.to(self.device).eval()

    @torch.no_grad()
    def __call__(self, batch):
        vectors = self.model(torch.tensor(batch["image"], device=self.device)).cpu().numpy()
        embedding = pa.array(list(vectors), pa.list_(pa.float32()), mask=~batch["valid"])
        return pa.table({"key": batch["key"], "embedding": embedding, "error": batch["error"]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", help="a folder that does not exist yet")
    parser.add_argument("--weights", type=Path, required=True, help="a ResNet-18's state_dict")
    parser.add_argument("--gpus", type=int, default=0, help="a model runs on each; else one on CPU")
    arguments = parser.parse_args()

    steps = fl.recipes.imagenet(train=False)
    images = feedline.ray.read(fl.open(arguments.data), steps, on_error="skip")
    embeddings = images.map_batches(
        Embed,
        fn_constructor_args=[torch.load(arguments.weights, map_location="cpu", weights_only=True)],
        batch_size=64,
        num_gpus=min(arguments.gpus, 1),
        compute=ray.data.ActorPoolStrategy(size=max(arguments.gpus, 1)),
    )
    embeddings.write_parquet(arguments.out, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
