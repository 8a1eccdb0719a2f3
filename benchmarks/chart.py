"""Draws the README's chart from the tables of docs/performance.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images/speed.svg"

# Each bar has a label, and the first cell of its row in a table. It shows the row's first ratio.
GROUPS = {
    "ImageNet training with fl.Loader, against": {
        "torchvision with Pillow": "torchvision with Pillow",
        "Albumentations": "Albumentations",
        "DALI on the CPU": "DALI",
        "tf.data": "tf.data",
        "tf.data, in the first epoch": "`imagenet-first-epoch`",
    },
    "Other jobs with fl.Loader": {
        "Segmentation, against Albumentations": "`segmentation-photos`",
        "YOLO, against Ultralytics": "`detection-yolo-train`, with mosaic",
        "WebP files, against tf.data": "`files-webp`",
    },
    "One changed import, against PyTorch's DataLoader": {
        "ImageFolder": "`dropin-classic`",
        "A script's own Dataset": "`dropin-own`",
        "The same, in the first epoch": "`dropin-own-first-epoch`",
    },
}
TITLE = "Images a second on two CPU cores, as a multiple of the other loader's"


def ratio(row: str) -> str:
    """The first ratio, such as "4.7x", in the one table row whose first cell is `row`."""
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    found = [line for line in lines if line.startswith(f"| {row} |")]
    if len(found) != 1:
        raise LookupError(f"performance.md has {len(found)} rows that begin with {row}")
    cells = (cell.strip(" *") for cell in found[0].split("|"))
    return next(cell for cell in cells if re.fullmatch(r"[\d.]+x", cell))


def draw() -> None:
    from matplotlib import pyplot as plt

    # Text stays text and the ids are fixed, so the file is small and changes only with a figure.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "feedline", "font.size": 9})
    plt.rcParams["font.sans-serif"] = ["Arial", "Helvetica", "DejaVu Sans"]
    heights = [len(bars) for bars in GROUPS.values()]
    figure, panels = plt.subplots(
        len(GROUPS), sharex=True, height_ratios=heights, figsize=(7.2, 3.3), layout="constrained"
    )
    for panel, (title, bars) in zip(panels, GROUPS.items(), strict=True):
        ratios = [ratio(row) for row in bars.values()]
        drawn = panel.barh(list(bars), [float(text[:-1]) for text in ratios], 0.72, color="#2a6fb0")
        panel.bar_label(drawn, ratios, padding=3)
        panel.axvline(1, color="white", linewidth=1)
        panel.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=3)
        panel.set_ylim(len(bars) - 0.5, -0.5)
        panel.margins(x=0.08)
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    panels[-1].set_xticks([1], ["1x"])
    panels[-1].set_xlabel(TITLE, loc="left")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw()
