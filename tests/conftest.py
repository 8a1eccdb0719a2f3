import os
import shutil
import signal
from pathlib import Path

# Kernels are kept between runs, but not in the cache of the user who runs the tests.
os.environ.setdefault("FEEDLINE_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/feedline"))

# Without a GPU, the GPU's kernels run in Triton's interpreter. It reads this when it is imported.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

# No test needs the network, but these libraries call home unless they are told not to.
os.environ |= {"HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}

# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.support.pillow_12"]
