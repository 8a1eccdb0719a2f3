import os
import pickle

import pytest

from feedline.per_process import process_lock


def test_a_process_always_gets_the_same_lock():
    lock = process_lock()
    with lock.get():
        assert lock.get().locked()


def test_a_pickled_lock_is_not_held():
    lock = process_lock()
    with lock.get():
        assert not pickle.loads(pickle.dumps(lock)).get().locked()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_inherit_a_held_lock():
    lock = process_lock()
    with lock.get():
        if (child := os.fork()) == 0:
            os._exit(int(lock.get().locked()))
        assert os.waitpid(child, 0)[1] == 0
