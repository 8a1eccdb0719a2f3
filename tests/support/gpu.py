"""Runs a loader on the GPU, or in Triton's interpreter without one, beside the same on the CPU."""

import os

import pytest

import feedline as fl

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not (INTERPRETED or torch.cuda.is_available()):
    pytest.skip("needs a GPU, or TRITON_INTERPRET=1", allow_module_level=True)

DEVICE = "interpreter" if INTERPRETED else "cuda"
needs_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


def assert_same(made, wanted, name="batch", tolerance=0):
    """Floats are equal too, but for a few sums that the CPU takes in an order of its own."""
    if isinstance(wanted, dict):
        assert made.keys() == wanted.keys()
        for key in wanted:
            assert_same(made[key], wanted[key], key, tolerance)
    elif isinstance(wanted, list):
        for one, other in zip(made, wanted, strict=True):
            assert_same(one, other, name, tolerance)
    elif isinstance(wanted, torch.Tensor):
        assert made.is_cuda == (not INTERPRETED and name != "index")
        torch.testing.assert_close(made.cpu(), wanted, rtol=0, atol=tolerance)
        assert wanted.numel() == 0 or made.stride() == wanted.stride()
    else:
        assert made == wanted


def by_the_kernels(loader):
    """One pass. If a kernel failed, the CPU would give the right batches, and hide it."""
    batches = list(loader)
    assert loader.stats.gpu_fallback is None
    return batches


def compare(dataset, steps, batch_size=None, passes=1, fallback=None, tolerance=0, **options):
    """Returns the GPU's loader."""
    options = {"batch_size": batch_size or len(dataset), "threads": 2} | options
    gpu, cpu = (fl.Loader(dataset, steps, device=d, **options) for d in (DEVICE, "cpu"))
    for _ in range(passes):
        assert_same(list(gpu), list(cpu), tolerance=tolerance)
    assert fallback in gpu.stats.gpu_fallback if fallback else gpu.stats.gpu_fallback is None
    assert sorted(map(str, gpu.errors)) == sorted(map(str, cpu.errors))
    return gpu
