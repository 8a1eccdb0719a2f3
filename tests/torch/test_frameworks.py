from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.launching import finish, reports, torchrun


@pytest.mark.skipif(
    not all(map(find_spec, ["accelerate", "lightning", "torchvision"])), reason="not installed"
)
def test_accelerate_and_lightning_shard_it_and_keep_the_fast_path(photos, tmp_path):
    finish(torchrun(2, Path(__file__).with_name("frameworks.py"), photos, tmp_path))
    first, second = reports(tmp_path, 2)
    assert len(first) == 9
    for name, numbers in first.items():
        assert sorted(numbers + second[name]) == [*range(12)], name
    for name in "lightning", "accelerate with 1 workers":
        assert first[f"{name}, epoch 0"] != first[f"{name}, epoch 1"]
