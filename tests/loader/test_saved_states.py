"""States that released versions wrote. Add to saved_states.json, and never change what is there."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.launching import as_json
from tests.support.loaders import steps_of

SAVED = json.loads(Path(__file__).with_name("saved_states.json").read_text())


def loader_of(case, folder):
    for i in range(11):
        pixels = (np.arange(20 * 24 * 3) ** 2 // (i + 3) % 251).astype(np.uint8).reshape(20, 24, 3)
        (folder / "abc"[i * i % 3]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / "abc"[i * i % 3] / f"{i:02}.png")
    data = fl.open(folder)
    steps = [T.RandomResizedCrop(8), T.RandomHorizontalFlip()]
    return fl.Loader(data.balanced() if case["balanced"] else data, steps, 4, **case["options"])


@pytest.mark.parametrize("case", SAVED, ids=[case["name"] for case in SAVED])
def test_a_saved_state_gives_the_batches_that_it_always_did(case, tmp_path):
    loader = loader_of(case, tmp_path)
    loader.load_state_dict(case["state"])
    assert as_json(steps_of(loader) + steps_of(loader)) == case["batches"]
