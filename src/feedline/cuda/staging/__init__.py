"""Kernels for the CPU, which turn rows into what the card is sent."""
