"""Well-known pipelines. Each is an ordinary list of steps, to print, edit or extend."""

from feedline.recipes.classic import imagenet as imagenet
