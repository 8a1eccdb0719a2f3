"""A stand-in for PyTorch's DataLoader."""

from feedline.torch.install import install as install
from feedline.torch.loader import DataLoader as DataLoader
from feedline.torch.transforms import PillowBlur as PillowBlur
from feedline.torch.transforms import Views as Views
