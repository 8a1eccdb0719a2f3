"""A stand-in for PyTorch's DataLoader."""

from feedline.torch.loader import DataLoader as DataLoader
