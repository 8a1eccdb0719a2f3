"""Kernels for the CPU, which turn rows into what the GPU is sent."""
