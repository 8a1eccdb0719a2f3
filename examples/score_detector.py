"""Scores one of Hugging Face's DETR models on a COCO file, with pycocotools.

python examples/score_detector.py coco/annotations/instances_val2017.json
"""

import argparse

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import feedline as fl


def detections(model, processor, data, batch_size):
    # DETR's labels are COCO's raw ids. A model with as many labels as the file has classes
    # numbers them as Feedline does.
    raw_labels = model.config.num_labels != data.num_classes
    for batch in fl.Loader(data, fl.recipes.for_model(processor), batch_size, device=model.device):
        padding = {"pixel_mask": ~batch["padding_mask"]} if "padding_mask" in batch else {}
        outputs = model(pixel_values=batch["image"], **padding)
        found = processor.post_process_object_detection(outputs, 0, batch["size"])
        yield from fl.to_source(found, batch, data, raw_labels=raw_labels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("--root", help="the images' folder, if Feedline does not find it")
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--batch-size", type=int, default=4)
    args = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    data = fl.open(args.annotations, root=args.root)
    processor = AutoImageProcessor.from_pretrained(args.model)
    model = AutoModelForObjectDetection.from_pretrained(args.model).to(device).eval()
    with torch.inference_mode():
        results = fl.coco_results(detections(model, processor, data, args.batch_size))

    truth = COCO(args.annotations)
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()


if __name__ == "__main__":
    main()
