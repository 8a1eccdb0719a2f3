"""What two ranks of one torchrun job found."""

from importlib.util import find_spec
from pathlib import Path

import pytest

import feedline as fl
from tests.support.launching import as_json, finish, reports, torchrun
from tests.support.loaders import AUGMENTING, dealt_back, flat, steps_of, tiny_dataset

pytestmark = pytest.mark.skipif(not find_spec("accelerate"), reason="Accelerate is not installed")


def one_process(epoch=0, **options):
    loader = fl.Loader(tiny_dataset(19), AUGMENTING, 4, shuffle=True, **options)
    loader.set_epoch(epoch)
    return as_json(steps_of(loader))


def test_ranks_read_exact_parts_or_say_why_not_and_accelerate_treats_them_as_pytorchs(tmp_path):
    finish(torchrun(2, Path(__file__).parent / "programs/two_ranks.py", tmp_path))
    ranks = reports(tmp_path, 2)

    def both(name):
        return [rank[name] for rank in ranks]

    for name, seed in (("peek", 0), ("side by side", 2), ("a pass of its own", 4)):
        assert dealt_back(both(name)) == one_process(seed=seed), name
    assert dealt_back(both("a pass of its own, in another epoch")) == one_process(3, seed=5)
    assert [len(steps) for steps in both("in another order")] == [5, 5]
    for name in ("own data", "own seed, in turn"):
        assert sorted(index for index, _ in flat(dealt_back(both(name)))) == [*range(19)], name
    for cause in ("seed", "epoch", "fingerprint"):
        for in_step in (True, False):
            (error,) = (text for text in both(f"{cause} {in_step}") if isinstance(text, str))
            assert error.startswith(f"After {2 if in_step else 4} steps")
            assert f"reads with {cause}" in error

    for rank in ranks:
        for epoch, (ours, theirs) in enumerate(zip(rank["ours"], rank["pytorch"], strict=True)):
            assert (ours["length"], ours["syncs"]) == (theirs["length"], theirs["syncs"])
            expected = flat(one_process(epoch)[-ours["length"] :])
            assert sorted(ours["gathered"]) == sorted(index for index, _ in expected)
            assert len(ours["gathered"]) == len(theirs["gathered"])
        assert rank["padded"] == [4, 5]
    rest = dealt_back(both("restored and skipped"))
    assert list(map(sorted, rest)) == list(map(sorted, one_process()[2:]))
