"""Augmentation policies, such as RandAugment. `feedline.transforms` exports them all."""
