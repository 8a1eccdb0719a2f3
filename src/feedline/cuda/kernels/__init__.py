"""Kernels for the GPU. Importing any of them imports Triton."""
