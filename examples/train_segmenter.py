"""Trains torchvision's LR-ASPP from scratch, on the folders DATA/images and DATA/masks.

python examples/train_segmenter.py DATA --classes 19 --epochs 30
"""

import argparse

import torch
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import feedline as fl

IGNORE = 255


def mean_iou(model, loader, classes):
    counts = 0
    for batch in loader:
        scored = batch["mask"] != IGNORE
        pairs = batch["mask"] * classes + model(batch["image"])["out"].argmax(1)
        counts += torch.bincount(pairs[scored], minlength=classes**2).view(classes, classes)
    return (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--size", type=int, default=512, help="of the training crop")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--save", default="segmenter.pt")
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train, held_out = fl.open(args.data, image="images", mask="masks").split(0.8, 0.2)
    steps = fl.recipes.segmentation(train=True, size=args.size)
    training = fl.Loader(train, steps, args.batch_size, shuffle=True, drop_last=True, device=device)
    validation = fl.Loader(held_out, fl.recipes.segmentation(train=False), 1, device=device)
    model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=args.classes).to(device)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.1  # the backbone's own 0.01 lags far behind on a small dataset
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)

    for epoch in range(args.epochs):
        model.train()
        for batch in training:
            scores = model(batch["image"])["out"]
            loss = torch.nn.functional.cross_entropy(scores, batch["mask"], ignore_index=IGNORE)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.inference_mode():
            print(f"epoch {epoch + 1}: mean IoU {mean_iou(model, validation, args.classes):.1%}")
    torch.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
