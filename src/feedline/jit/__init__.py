"""Kernels: how they are declared, compiled and cached, and what they may call."""
