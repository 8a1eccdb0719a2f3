"""Fine-tunes one of torchvision's Faster R-CNNs on a dataset with boxes.

python examples/finetune_detector.py coco/annotations/instances_train2017.json --epochs 10
"""

import argparse

import torch
from torchvision.models import get_model
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.ops import box_iou

import feedline as fl


def share_found(model, loader):
    """The share of objects that a confident detection of their class overlaps by half or more."""
    found = total = 0
    for batch in loader:
        for truth, guess in zip(batch["objects"], model(batch["image"]), strict=True):
            matches = box_iou(truth["boxes"], guess["boxes"]) >= 0.5
            matches &= (truth["labels"][:, None] + 1 == guess["labels"]) & (guess["scores"] > 0.5)
            found, total = found + int(matches.any(1).sum()), total + len(matches)
    return found / max(total, 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a COCO file, a data.yaml, or a folder with annotations")
    parser.add_argument("--split", help="the one to train on, if the data has several")
    parser.add_argument("--model", default="fasterrcnn_mobilenet_v3_large_320_fpn")
    parser.add_argument("--from-scratch", action="store_true", help="download no weights")
    parser.add_argument("--size", type=int, help="of the short side; by default the model's own")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--save", default="detector.pt")
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    data = fl.open(args.data, split=args.split, boxes=True)
    train, held_out = data.split(0.8, 0.2)
    steps = fl.recipes.detection(train=True)
    training = fl.Loader(train, steps, args.batch_size, shuffle=True, drop_last=True, device=device)
    validation = fl.Loader(held_out, fl.recipes.detection(train=False), 1, device=device)

    options = {"weights_backbone": None} if args.from_scratch else {"weights": "DEFAULT"}
    model = get_model(args.model, **options, **{"min_size": args.size} if args.size else {})
    features = model.roi_heads.box_predictor.cls_score.in_features
    # torchvision keeps class 0 for the background, so every label moves up by one.
    model.roi_heads.box_predictor = FastRCNNPredictor(features, data.num_classes + 1)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), args.lr)

    for epoch in range(args.epochs):
        model.train()
        losses = []
        for batch in training:
            targets = [{**objects, "labels": objects["labels"] + 1} for objects in batch["objects"]]
            loss = sum(model(batch["image"], targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        model.eval()
        with torch.inference_mode():
            found = share_found(model, validation)
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}, found {found:.1%}")
    torch.save({"weights": model.state_dict(), "classes": data.classes}, args.save)


if __name__ == "__main__":
    main()
