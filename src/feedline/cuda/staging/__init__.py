"""Kernels that run on the CPU, and turn rows into uploads for the GPU."""
