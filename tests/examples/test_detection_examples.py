# ruff: noqa: E402
import json
import re

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("torchvision")
pytest.importorskip("pycocotools")

from PIL import Image

from examples import finetune_detector, score_detector
from tests.support.images import noise


@pytest.fixture
def annotations(tmp_path):
    """Each image has a bright box over its middle half, of the category whose id is 7."""
    images, boxes = [], []
    for i, (height, width) in enumerate([(48, 64), (64, 40), (80, 80), (40, 96), (56, 56)]):
        pixels = noise(height, width, seed=i) // 3
        pixels[height // 4 : -height // 4, width // 4 : -width // 4] += 160
        Image.fromarray(pixels).save(tmp_path / f"{i}.jpg")
        images.append({"id": 100 + i, "file_name": f"{i}.jpg", "width": width, "height": height})
        box = {"bbox": [width / 4, height / 4, width / 2, height / 2], "area": width * height / 4}
        boxes.append({"id": i + 1, "image_id": 100 + i, "category_id": 7, "iscrowd": 0, **box})
    categories = [{"id": 3, "name": "absent"}, {"id": 7, "name": "bright"}]
    path = tmp_path / "instances.json"
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return str(path)


def test_a_detector_is_trained_and_saved(annotations, tmp_path, capsys):
    options = "--from-scratch", "--size=64", "--epochs=1", f"--save={tmp_path / 'model.pt'}"
    finetune_detector.main([annotations, *options])
    assert 0 < float(re.findall(r"loss ([\d.]+)", capsys.readouterr().out)[-1]) < 10
    saved = torch.load(tmp_path / "model.pt")
    assert saved["classes"] == ["absent", "bright"]
    assert len(saved["weights"]["roi_heads.box_predictor.cls_score.bias"]) == 3


@pytest.mark.parametrize(("labels", "answer"), [(9, 7), (2, 1)], ids=["raw ids", "from 0"])
def test_a_detector_that_is_always_right_scores_one(labels, answer, annotations, tmp_path, capsys):
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "num_queries": 1}
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=labels, **layers)
    model = transformers.DetrForObjectDetection(config)
    for head in model.class_labels_classifier, model.bbox_predictor.layers[-1]:
        head.weight.data[:] = head.bias.data[:] = 0  # This predicts the middle half of any image.
    model.class_labels_classifier.bias.data[answer] = 9
    model.save_pretrained(tmp_path / "model")
    size = {"shortest_edge": 32, "longest_edge": 60}
    transformers.DetrImageProcessor(size=size).save_pretrained(tmp_path / "model")
    score_detector.main([annotations, f"--model={tmp_path / 'model'}"])
    assert re.findall(r"maxDets=100 \] = (\S+)", capsys.readouterr().out)[0] == "1.000"
