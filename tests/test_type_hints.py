"""What a type checker tells a user about a program that uses Feedline."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import feedline as fl
from feedline import type_hints
from feedline.plan.pipeline import DTYPES
from feedline.transforms.arguments import LAYOUTS

ROOT = Path(__file__).parents[1]
PROGRAM = """
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
import feedline.jax
import feedline.ray
from feedline import transforms as T
from feedline.torch import DataLoader

def train_on(batch: dict[str, Any]) -> fl.Batch:
    return batch

def use(name: str, images: Any) -> None:
    data, steps = fl.open("photos"), fl.recipes.imagenet(train=True)
    fl.Loader(data, [steps, T.Pad(1), lambda image: image], 8, device=name, dtype=np.float16)
    fl.Loader(data, T.Pad(1), 8, device=0, dtype="bfloat16", shard=(0, 2), cache=Path("c"))
    for batch in fl.Loader(data, steps, 8, layout="HWC", on_error="skip", shard="auto"):
        print(batch["image"].shape, batch["caption"], batch[name], batch.pop("label"))
        batch = train_on({key: value[:2] for key, value in train_on(batch).items()})
        batch[0]  # wrong
    feedline.jax.Loader(data, steps, 8, shuffle=True, shard=None)
    feedline.ray.read(data, steps, on_error="skip", concurrency=2)
    DataLoader(images, 8, persistent_workers=True, device="cuda")

    fl.Loader("photos", steps, 8)  # wrong
    fl.Loader(data, 224, 8)  # wrong
    fl.Loader(data, steps, 8, device=1.5)  # wrong
    fl.Loader(data, steps, 8, dtype="float64")  # wrong
    fl.Loader(data, steps, 8, layout="NHWC")  # wrong
    fl.Loader(data, steps, 8, on_error="ignore")  # wrong
    fl.Loader(data, steps, 8, shard=True)  # wrong
    fl.Loader(data, steps, 8, cache=3)  # wrong
    fl.Lodaer  # wrong
    feedline.jax.Loader(data, steps, 8, device="cuda")  # wrong
    feedline.jax.Loader(data, steps, 8, shufle=True)  # wrong
    feedline.ray.read(data, steps, layout="hwc")  # wrong
    DataLoader(images, 8, persistent=True)  # wrong
    DataLoader(images, 8, collate_fn="default")  # wrong
"""


def test_mypy_finds_every_wrong_line_and_no_other(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", program],
        cwd=ROOT,  # for the settings that keep mypy out of the frameworks' sources
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
    )
    found = set(map(int, re.findall(r"program\.py:(\d+): error", done.stdout)))
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr


def test_the_literals_are_the_values_that_a_loader_accepts():
    assert get_args(type_hints.Layout) == LAYOUTS
    assert get_args(type_hints.DtypeName) == DTYPES


def test_the_jax_loader_takes_every_argument_of_the_plain_one():
    module = pytest.importorskip("feedline.jax", exc_type=ImportError)
    plain, ours = (
        {name: p.default for name, p in inspect.signature(kind).parameters.items()}
        for kind in (fl.Loader, module.Loader)
    )
    assert ours == plain | {"pad": True, "sharding": None}
