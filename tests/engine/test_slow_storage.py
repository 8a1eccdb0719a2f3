import threading
import time

import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline.distributed.cores import fair_share
from tests.support.images import noise


class Distant:
    def __init__(self):
        self.most_threads = 0

    def __len__(self):
        return 64 * fair_share()

    def __getitem__(self, i):
        time.sleep(0.005)
        ours = sum(thread.name == "feedline" for thread in threading.enumerate())
        self.most_threads = max(self.most_threads, ours)
        return noise(8, 8, seed=i), i


@pytest.mark.parametrize("given", [False, True])
def test_threads_are_added_unless_their_number_was_given(given):
    source = Distant()
    loader = fl.Loader(
        fl.open(source), [], 4, threads=fair_share() if given else None, layout="HWC"
    )
    for step, batch in enumerate(loader):
        assert_array_equal(batch["image"], [noise(8, 8, seed=4 * step + i) for i in range(4)])
    assert step + 1 == len(source) // 4
    assert (source.most_threads > fair_share()) != given
