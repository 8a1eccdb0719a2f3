"""The steps that a loader applies, with torchvision v2's names and arguments."""

from feedline.transforms.arguments import InterpolationMode as InterpolationMode
from feedline.transforms.base import Transform as Transform
from feedline.transforms.caching import CachePixels as CachePixels
from feedline.transforms.decoding import Decode as Decode
from feedline.transforms.geometry import CenterCrop as CenterCrop
from feedline.transforms.geometry import Pad as Pad
from feedline.transforms.geometry import RandomCrop as RandomCrop
from feedline.transforms.geometry import RandomHorizontalFlip as RandomHorizontalFlip
from feedline.transforms.geometry import RandomResizedCrop as RandomResizedCrop
from feedline.transforms.geometry import RandomVerticalFlip as RandomVerticalFlip
from feedline.transforms.geometry import Resize as Resize
from feedline.transforms.output import Layout as Layout
from feedline.transforms.output import Normalize as Normalize
from feedline.transforms.output import ToDtype as ToDtype
from feedline.transforms.segmentation import FullSizeMasks as FullSizeMasks
from feedline.transforms.segmentation import RandomBalancedCrop as RandomBalancedCrop
from feedline.transforms.segmentation import RandomScale as RandomScale
