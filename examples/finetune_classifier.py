"""Fine-tunes a timm model on a folder of class folders.

python examples/finetune_classifier.py photos --model resnet18.a1_in1k --epochs 5
"""

import argparse

import timm
import torch

import feedline as fl


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="anything labelled that feedline.open takes")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--save", default="classifier.pt")
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    data = fl.open(args.data)
    train, held_out = data.split(0.8, 0.2)
    model = timm.create_model(args.model, pretrained=True, num_classes=data.num_classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)
    steps = fl.recipes.for_model(model, train=True)
    training = fl.Loader(train, steps, args.batch_size, shuffle=True, drop_last=True, device=device)
    validation = fl.Loader(held_out, fl.recipes.for_model(model), args.batch_size, device=device)

    for epoch in range(args.epochs):
        model.train()
        for batch in training:
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.inference_mode():
            right = sum((model(b["image"]).argmax(1) == b["label"]).sum() for b in validation)
        print(f"epoch {epoch + 1}: accuracy {right / len(held_out):.1%}")
    torch.save({"weights": model.state_dict(), "classes": data.classes}, args.save)


if __name__ == "__main__":
    main()
