"""Trains a YOLO model with Ultralytics' own trainer, on batches that Feedline makes.

python examples/ultralytics_training.py data.yaml --model yolo11n.pt --epochs 100

Validation is left to Ultralytics, so its scores compare with those of any other run.
Ultralytics has its own licence, the AGPL, and Feedline does not depend on it.
"""

import argparse

from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionTrainer

import feedline as fl
from feedline import transforms as T


class Batches:
    """A loader in the form that the trainer reads."""

    num_workers = 0

    def __init__(self, loader):
        self.loader, self.batch_size, self.drop_last = loader, loader.batch_size, loader.drop_last
        self.dataset, self.sampler, self.close = loader.dataset, loader.sampler, loader.close

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        for batch in self.loader:
            objects = batch["objects"]
            yield {
                "img": batch["image"],
                "bboxes": objects["boxes"],
                "cls": objects["labels"][:, None].float(),
                "batch_idx": objects["image_index"].float(),
                "im_file": self.dataset.key(batch["index"]),
            }

    def reset(self):
        """The trainer calls this to stop the mosaic. The recipe does so by itself."""


class Trainer(DetectionTrainer):
    """Of the trainer's settings for augmentation, it follows those for mosaic and MixUp."""

    def get_dataloader(self, dataset_path, batch_size=16, rank=0, mode="train"):
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        args = self.args
        until = max(args.epochs - args.close_mosaic, 0)
        steps = [
            *fl.recipes.yolo(
                True, args.imgsz, mosaic=args.mosaic, mixup=args.mixup, until_epoch=until
            ),
            T.ConvertBoundingBoxFormat("CXCYWH", normalize=True),
            T.FlattenObjects(),
        ]
        data = fl.open(args.data, split="train")
        options = {"shuffle": True, "seed": args.seed, "device": self.device, "shard": "auto"}
        return Batches(fl.Loader(data, steps, batch_size, **options))

    def resume_training(self, ckpt):
        super().resume_training(ckpt)
        self.train_loader.loader.set_epoch(self.start_epoch)

    def plot_training_labels(self):
        """This reads Ultralytics' own dataset. `feedline stats` counts the objects instead."""


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data.yaml")
    parser.add_argument("--model", default="yolo11n.pt", help="a .yaml starts from scratch")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--close-mosaic", type=int, default=10, help="for so many last epochs")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch", type=int, default=16)
    settings = vars(parser.parse_args(arguments))
    YOLO(settings.pop("model")).train(trainer=Trainer, **settings)


if __name__ == "__main__":
    main()
