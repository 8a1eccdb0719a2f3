import numpy as np
import pytest

from feedline.plan.settings import RANGE, pack, settings_record, with_table

LAYOUT = settings_record(count="i8", span=RANGE, flag="?")


def test_a_missing_or_unknown_setting_is_named():
    with pytest.raises(TypeError, match="flag"):
        pack(LAYOUT, count=1, span=(0, 1))
    with pytest.raises(TypeError, match="colour"):
        pack(LAYOUT, count=1, span=(0, 1), flag=True, colour=3)


@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_table_lies_directly_after_its_record(length):
    head, table = pack(LAYOUT, count=7, span=(0.5, 2), flag=True), np.arange(length) + 0.5
    stored = with_table(head, table).tobytes()
    assert np.frombuffer(stored, LAYOUT, 1).tolist() == [(7, (0.5, 2.0), True)]
    assert stored[LAYOUT.itemsize :] == table.tobytes()
