"""The Python examples in the README and in docs/, run as they stand on small stand-ins."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from benchmarks import chart
from feedline import transforms
from tests.support.annotations import write_coco, write_text, write_voc, write_yolo
from tests.support.images import encoded, photo, write_photos
from tests.support.masks import regions
from tests.support.shards import jpeg, record, slim_records, tar_bytes, write

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))
NEEDS = {
    "README.md": ["torchvision"],
    "classification.md": ["timm"],
    "dali.md": ["torch"],
    "distributed.md": ["torch"],
    "embeddings.md": ["timm"],
    "gpu.md": ["torch"],
    "many-nodes.md": ["torch"],
    "opencv.md": ["albumentations", "torch"],
    "pytorch.md": ["torchvision"],
    "records.md": ["datasets"],
    "segmentation.md": ["torch"],
    "tensorflow.md": ["scipy", "tensorboard"],
    "tutorial.md": ["torch"],
}
# What a test cannot have: a GPU, a bucket, a hub's files, and the time for a whole training run.
STAND_INS = {
    '"cuda"': '"cpu"',
    '"s3://': '"memory://',
    '{"anon": True}': "{}",
    'load_dataset("food101")': 'load_dataset("food101", cache_dir="hub")',
    "pretrained=True": "pretrained=False",
    "epochs=100": "epochs=2",
    ", 90)": ", 2)",
    "drop_last=True": "drop_last=False",
    "{00000..00331}": "{00000..00001}",
    "{000..063}": "{000..001}",
}
# These need a cluster or all of ImageNet's classes; tests/distributed and tests/datasets run them.
ELSEWHERE = ("feedline.ray", "feedline.jax", "model.fit", "imagenet_labels")


def examples_of(page):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [example for example in examples if not any(word in example for word in ELSEWHERE)]


def write_lists(root):
    write_photos(root / "imagenet/val")
    listed = [f"{p.relative_to(root / 'imagenet/val')} 1" for p in root.glob("imagenet/val/*/*")]
    (root / "imagenet/val.txt").write_text("\n".join(listed))
    shutil.copytree(root / "imagenet/val", root / "val")
    (root / "val.txt").write_text("\n".join(listed))
    (root / "captions.csv").write_text(
        "image,caption,tags,width\nval/class0/0000.jpg,a cat,[1],9\n"
    )


def write_pairs(root):
    image, stem = Image.fromarray(photo(40, 60)), "train/ulm/ulm_000000_000019"
    frame = f"cityscapes/leftImg8bit/{stem}_leftImg8bit.png"
    ids = f"cityscapes/gtFine/{stem}_gtFine_labelIds.png"
    for name in (frame, "VOC2012/JPEGImages/a.jpg"):
        write(root / name, encoded(image, "PNG"))
    for name in (ids, "VOC2012/SegmentationClass/a.png"):
        write(root / name, encoded(regions(40, 60), "PNG"))
    write(root / "VOC2012/ImageSets/Segmentation/val.txt", b"a\n")
    for name in ("train.txt", "train.lst", "painted.lst"):
        (root / name).write_text(f"{frame}    {ids}\n")


def write_depth(root):
    write(root / "rooms/rgb/a.jpg", encoded(photo(40, 60)))
    write(root / "rooms/depth/a.png", encoded(regions(40, 60).astype(np.uint16) * 99, "PNG"))


def write_targets(root):
    write(root / "DIV2K/DIV2K_train_LR_bicubic/X4/0001x4.png", encoded(photo(64, 70), "PNG"))
    write(root / "DIV2K/DIV2K_train_HR/0001.png", encoded(photo(256, 280), "PNG"))
    write(root / "edges/photos/0001.jpg", encoded(photo(40, 60)))
    write(root / "edges/photos/0001.txt", b"a cat")
    write(root / "edges/canny/0001.png", encoded(regions(40, 60), "PNG"))


def write_shards(root):
    for folder in ("imagenet-tfrecords", "imagenet_records"):
        write(root / folder / "train-00000-of-00001", b"".join(slim_records(range(4))))
    for folder in ("train_shards", "val_shards"):
        write(root / folder / "shard-0000.tfrecords", record({"image": jpeg(0), "label": [1]}))
    for i in range(2):
        write(root / f"cc3m/{i:05}.tar", tar_bytes({f"{i}.jpg": jpeg(i), f"{i}.txt": b"a cat"}))


def write_annotations(root):
    write_coco(root / "coco")
    write_yolo(root / "yolo/images/train", root / "yolo/labels/train")
    write_text(root / "yolo/data.yaml", "train: images/train\nnames: [cat, dog]")
    write_voc(root / "export/train", root / "export/train")
    table = "file,class,xmin,ymin,xmax,ymax\ntrain/a.jpg,cat,4,4,20,12\n"
    write_text(root / "export/boxes.csv", table)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    import fsspec

    root = tmp_path_factory.mktemp("manual")
    for folder in ("photos", "imagenet/train", "food/train", "food/test"):
        write_photos(root / folder)
    write_lists(root), write_pairs(root), write_shards(root), write_annotations(root)
    write_depth(root), write_targets(root)
    bucket = fsspec.filesystem("memory")
    bucket.put(str(root / "imagenet_records/train-00000-of-00001"), "bucket/imagenet/train-0")
    for i in range(2):
        bucket.put(str(root / f"cc3m/{i:05}.tar"), f"bucket/val/{i:03}.tar")
    yield root
    bucket.rm("bucket", recursive=True)


def readers_own(page):
    """The names, and any files that need a framework, that a page leaves to its reader."""
    loader = fl.Loader(fl.open("photos"), fl.recipes.imagenet(train=True), 4)
    names = {"fl": fl, "T": transforms, "json": json, "loader": loader, "__name__": __name__}
    names |= {
        "step": lambda *batch: None,
        "tokenize": str.split,
        "softmax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    }
    names["model"] = lambda images: images.mean(axis=(1, 2)) / 255
    found = {"boxes": np.ones((1, 4)), "labels": np.zeros(1), "scores": np.ones(1)}
    names["detect"] = lambda images: [found] * len(images)
    if "torch" in NEEDS.get(page.name, ()):
        import torch

        model = torch.nn.Conv2d(3, 5, 1, stride=64)
        if page.name == "many-nodes.md":
            model = torch.nn.Sequential(model, torch.nn.Flatten())
        names |= {"torch": torch, "F": torch.nn.functional, "model": model}
    if page.name == "tensorflow.md":
        from scipy.io import savemat

        savemat("ResNet_mean.mat", {"mean": np.ones((224, 224, 3), np.float32)})
    if page.name == "records.md":
        import datasets

        table = datasets.Dataset.from_dict({"image": [{"bytes": jpeg(0), "path": None}]})
        os.makedirs("food101/data")
        table.cast_column("image", datasets.Image()).to_parquet("food101/data/train-0.parquet")
    return names


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, world, monkeypatch):
    for module in NEEDS.get(page.name, ()):
        pytest.importorskip(module)
    monkeypatch.chdir(world)
    names = readers_own(page)
    for example in examples_of(page):
        for real, stand_in in STAND_INS.items():
            example = example.replace(real, stand_in)
        if "recipes.cityscapes(train=False)" in example:
            example = example.replace("val.txt", "train.txt")  # here a list of pairs, not of labels
        exec(compile(example, page.name, "exec"), names)
    if page.name == "tutorial.md":
        assert names["accuracy"](names["resumed"]) > 0.6  # A guess is right a third of the time.


def test_the_chart_shows_the_figures_of_the_performance_page():
    drawn = re.findall(r">([\d.]+x)</text>", chart.CHART.read_text())
    measured = [chart.ratio(row) for bars in chart.GROUPS.values() for row in bars.values()]
    assert [text for text in drawn if text != "1x"] == measured, "run python -m benchmarks.chart"


def test_the_readme_and_the_site_list_every_page():
    for index in ("README.md", "zensical.toml"):
        listed = (ROOT / index).read_text()
        assert [p for p in PAGES[1:] if p.relative_to(ROOT).as_posix() not in listed] == []
