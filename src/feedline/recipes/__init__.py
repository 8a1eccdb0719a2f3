"""Well-known pipelines. Each is an ordinary list of steps, to print, edit or extend."""

from feedline.recipes.models import for_model as for_model
from feedline.recipes.self_supervised import dino as dino
from feedline.recipes.self_supervised import simclr as simclr
from feedline.recipes.supervised import cifar as cifar
from feedline.recipes.supervised import clip as clip
from feedline.recipes.supervised import deit as deit
from feedline.recipes.supervised import imagenet as imagenet
from feedline.recipes.supervised import imagenet_v2 as imagenet_v2
from feedline.recipes.supervised import segmentation as segmentation
from feedline.recipes.supervised import timm_a1 as timm_a1
from feedline.recipes.supervised import timm_a2 as timm_a2
from feedline.recipes.supervised import timm_a3 as timm_a3
from feedline.recipes.tensorflow import CAFFE_MEAN as CAFFE_MEAN
from feedline.recipes.tensorflow import CAFFE_MODELS as CAFFE_MODELS
from feedline.recipes.tensorflow import CITYSCAPES_MEAN as CITYSCAPES_MEAN
from feedline.recipes.tensorflow import FOOD_MEAN as FOOD_MEAN
from feedline.recipes.tensorflow import CaffeSpec as CaffeSpec
from feedline.recipes.tensorflow import average_crops as average_crops
from feedline.recipes.tensorflow import caffe as caffe
from feedline.recipes.tensorflow import cityscapes as cityscapes
from feedline.recipes.tensorflow import food as food
from feedline.recipes.tensorflow import inception as inception
from feedline.recipes.tensorflow import shufflenet as shufflenet
