# ruff: noqa: E402
import re

import numpy as np
import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from PIL import Image

from examples import evaluate_pretrained, finetune_classifier, train_segmenter
from tests.support.images import noise


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def last_share(capsys, name):
    return float(re.findall(rf"{name} ([\d.]+)%", capsys.readouterr().out)[-1]) / 100


def saved_model(model, folder):
    """The name under which timm loads it as pretrained."""
    model.pretrained_cfg["input_size"] = 3, 32, 32
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return f"local-dir:{folder}"


def test_a_classifier_is_fine_tuned_and_then_evaluated(tmp_path, capsys):
    data, weights = tmp_path / "data", tmp_path / "tuned.pt"
    for channel, name in enumerate(["red", "green", "blue"]):
        (data / name).mkdir(parents=True)
        for i in range(10):
            pixels = noise(40, 48, seed=i) // 3
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(data / name / f"{i}.jpg")
    start = saved_model(timm.create_model("test_resnet"), tmp_path / "start")
    options = f"--model={start}", "--epochs=10", "--batch-size=8", "--lr=0.003", f"--save={weights}"
    finetune_classifier.main([str(data), *options])
    assert last_share(capsys, "accuracy") == 1

    model = timm.create_model("test_resnet", num_classes=3)
    model.load_state_dict(torch.load(weights)["weights"])
    evaluate_pretrained.main([str(data), f"--model={saved_model(model, tmp_path / 'tuned')}"])
    assert last_share(capsys, "top-1") == 1
    with pytest.raises(SystemExit):
        evaluate_pretrained.main([str(data), f"--model={start}"])


def test_a_segmenter_learns(tmp_path, capsys):
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for i in range(20):
        mask = np.kron(noise(2, 3, 0, seed=i) % 2, np.ones((32, 32), np.uint8))
        pixels = noise(64, 96, seed=i) // 3
        pixels[..., 0] += 160 * mask
        Image.fromarray(pixels).save(tmp_path / f"images/{i}.jpg")
        Image.fromarray(mask).save(tmp_path / f"masks/{i}.png")
    options = "--classes=2", "--size=64", "--epochs=10", "--batch-size=4"
    train_segmenter.main([str(tmp_path), *options, f"--save={tmp_path / 'model.pt'}"])
    assert last_share(capsys, "mean IoU") > 0.7
