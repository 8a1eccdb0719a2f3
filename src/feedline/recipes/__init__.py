"""Well-known pipelines. Each is an ordinary list of steps, to print, edit or extend."""

from feedline.recipes.detectors import detection, detr, rt_detr, yolo
from feedline.recipes.generative import diffusion
from feedline.recipes.models import for_model
from feedline.recipes.restoration import super_resolution
from feedline.recipes.self_supervised import dino, simclr
from feedline.recipes.supervised import (
    cifar,
    clip,
    deit,
    imagenet,
    imagenet_v2,
    segmentation,
    timm_a1,
    timm_a2,
    timm_a3,
)
from feedline.recipes.tensorflow import (
    CAFFE_MEAN,
    CAFFE_MODELS,
    CITYSCAPES_MEAN,
    FOOD_MEAN,
    CaffeSpec,
    average_crops,
    caffe,
    cityscapes,
    food,
    inception,
    shufflenet,
)

__all__ = [
    "CAFFE_MEAN",
    "CAFFE_MODELS",
    "CITYSCAPES_MEAN",
    "FOOD_MEAN",
    "CaffeSpec",
    "average_crops",
    "caffe",
    "cifar",
    "cityscapes",
    "clip",
    "deit",
    "detection",
    "detr",
    "diffusion",
    "dino",
    "food",
    "for_model",
    "imagenet",
    "imagenet_v2",
    "inception",
    "rt_detr",
    "segmentation",
    "shufflenet",
    "simclr",
    "super_resolution",
    "timm_a1",
    "timm_a2",
    "timm_a3",
    "yolo",
]
