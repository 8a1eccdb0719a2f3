"""The summary writer by itself. Its pictures are compared with TensorFlow's in tests/recipes."""

import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from tests.support.images import photo


@pytest.fixture
def writer(tmp_path):
    module = pytest.importorskip("feedline.tensorboard", exc_type=ImportError)
    with module.SummaryWriter(tmp_path) as opened:
        yield opened


def test_summaries_refuse_what_they_cannot_show(writer):
    with pytest.raises(fl.ConfigError, match=r"\(1, 5, 6, 7\)"):
        writer.images("x", np.zeros((1, 5, 6, 7)), 0)
    with pytest.raises(fl.ConfigError, match="DistortedBoxCrop"):
        writer.distortions(fl.open([photo(40, 50)]), fl.recipes.inception(False), 0)
    with pytest.raises(fl.ConfigError, match="folder to write in"):
        type(writer)(writer.path)


def test_writing_imports_no_framework(tmp_path):
    pytest.importorskip("tensorboard")
    code = (
        "import sys, numpy; from feedline.tensorboard import SummaryWriter\n"
        "SummaryWriter(sys.argv[1]).images('x', numpy.zeros((1, 5, 6, 3)), 0); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert not {"tensorflow", "torch"} & set(loaded)
    (events,) = tmp_path.iterdir()
    assert b"x/image/0" in events.read_bytes()


def test_without_tensorboard_the_import_says_what_to_install():
    code = "import sys; sys.modules['tensorboard'] = None; import feedline.tensorboard"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("needs TensorBoard: pip install tensorboard")
