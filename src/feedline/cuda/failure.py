"""The error after which the CPU takes over. The loader imports it without importing torch."""


class KernelFailure(Exception):
    """The kernels could not be run, although the GPU can still receive batches."""
