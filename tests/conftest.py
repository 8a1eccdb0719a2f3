import os
from pathlib import Path

# Kernels are kept between runs, but not in the cache of the user who runs the tests.
os.environ.setdefault("FEEDLINE_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/feedline"))
