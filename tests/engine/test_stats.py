"""Each bottleneck is made many times larger than the rest, so a loaded machine agrees."""

import time
from dataclasses import replace

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise

TINY = encoded(noise(16, 16))


def stats_of(data, steps, step=lambda: None, batch_size=4):
    with fl.Loader(data, steps, batch_size, threads=1, epochs=3) as loader:
        list(loader)  # loads the kernels
        loader.stats.reset()
        assert loader.stats.bottleneck is None and loader.stats.samples == 0
        for _ in loader:
            step()
    assert sum(loader.stats.split.values()) == pytest.approx(1)
    assert str(loader.stats).endswith(loader.stats.verdict)
    return loader.stats


def slowly(value):
    time.sleep(0.02)
    return value


class SlowDisk:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return slowly(TINY)


def test_storage():
    stats = stats_of(fl.open(SlowDisk()), [])
    assert stats.bottleneck == "storage" and "feedline pack" in stats.verdict


@pytest.mark.parametrize(("kind", "remedy"), [("JPEG", "more cores"), ("GIF", "feedline check")])
def test_decoding(kind, remedy):
    files = [encoded(noise(700, 700), kind, quality=95, progressive=True)] * 4
    stats = stats_of(fl.open(files), [T.CenterCrop(8)])
    assert stats.bottleneck == "decoding" and remedy in stats.verdict


def test_augmenting():
    steps = [T.Resize(1500, "bicubic"), T.Resize(1400, "bicubic")] * 2 + [T.Resize(8)]
    assert stats_of(fl.open([TINY] * 8), steps).bottleneck == "augmenting"


def test_a_device_that_is_in_use_is_not_the_remedy():
    stats = stats_of(fl.open([TINY] * 8), [T.Resize(1500, "bicubic"), T.Resize(8)])
    assert "device='cuda'" in stats.verdict
    assert "device='cuda'" not in replace(stats, gpu="cuda").verdict
    assert "(no Triton)" in replace(stats, gpu_fallback="no Triton").verdict


def test_functions_of_pixels_and_of_fields():
    stats = stats_of(fl.open([TINY] * 8), [slowly])
    assert stats.bottleneck == "functions" and "your Python functions" in stats.verdict
    data = fl.open({"image": [TINY] * 8, "age": np.arange(8)}, fields={"age": slowly})
    assert stats_of(data, []).bottleneck == "functions"


def test_consumer_even_when_the_threads_have_work_to_do():
    stats = stats_of(fl.open([TINY] * 6), [slowly], lambda: time.sleep(0.1), batch_size=1)
    assert stats.bottleneck == "consumer" and "keeps up" in stats.verdict
    assert stats.seconds["functions"] >= 18 * 0.02


def test_transfer(monkeypatch):
    torch = pytest.importorskip("torch")
    from_numpy = torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda array: slowly(from_numpy(array)))
    with fl.Loader(fl.open([TINY] * 16), [], 1, device="cpu") as loader:
        list(loader)
    assert loader.stats.bottleneck == "transfer"
