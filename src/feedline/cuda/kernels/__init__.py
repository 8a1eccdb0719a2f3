"""Kernels for the card. Importing any of them imports Triton."""
