"""Trains a small network to enlarge images, on the folders DATA/LR and DATA/HR.

python examples/train_super_resolution.py DIV2K --image DIV2K_train_LR_bicubic/X4 \\
    --target DIV2K_train_HR
"""

import argparse

import torch
from torch import nn

import feedline as fl


class Enlarger(nn.Module):
    """Predicts what bicubic enlargement lacks."""

    def __init__(self, scale, width=64):
        super().__init__()
        self.scale = scale
        self.detail = nn.Sequential(
            nn.Conv2d(3, width, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 3 * scale**2, 3, padding=1),
            nn.PixelShuffle(scale),
        )

    def forward(self, images):
        smooth = nn.functional.interpolate(images, scale_factor=self.scale, mode="bicubic")
        return smooth + self.detail(images - 0.5)


def mean_psnr(model, loader):
    errors = [((model(b["image"]).clamp(0, 1) - b["target"]) ** 2).mean() for b in loader]
    return -10 * torch.stack(errors).log10().mean()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--image", default="LR", help="the folder of small images")
    parser.add_argument("--target", default="HR", help="the folder of large images")
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--size", type=int, default=64, help="of the small image's crop")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--cache-gb", type=float, default=8, help="for decoded pixels")
    parser.add_argument("--save", default="enlarger.pt")
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train, held_out = fl.open(args.data, image=args.image, target=args.target).split(0.9, 0.1)
    steps = fl.recipes.super_resolution(train=True, scale=args.scale, size=args.size)
    steps.append(fl.transforms.CachePixels(args.cache_gb))  # Each PNG is then decoded only once.
    training = fl.Loader(train, steps, args.batch_size, shuffle=True, device=device)
    whole = fl.recipes.super_resolution(train=False, scale=args.scale)
    validation = fl.Loader(held_out, whole, 1, device=device)
    model = Enlarger(args.scale).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 5e-4)

    for epoch in range(args.epochs):
        for batch in training:
            loss = nn.functional.l1_loss(model(batch["image"]), batch["target"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.inference_mode():
            print(f"epoch {epoch + 1}: PSNR {mean_psnr(model, validation):.2f} dB")
    torch.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
