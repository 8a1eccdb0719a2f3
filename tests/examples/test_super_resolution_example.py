import re

import pytest
from PIL import Image

from tests.support.images import photo

torch = pytest.importorskip("torch")


def test_the_enlarger_learns(tmp_path, capsys):
    from examples import train_super_resolution

    for folder in ("LR", "HR"):
        (tmp_path / folder).mkdir()
    for i in range(30):
        image = Image.fromarray(photo(24, 32, seed=i))
        image.save(tmp_path / f"HR/{i:04}.png")
        image.reduce(2).save(tmp_path / f"LR/{i:04}x2.png")
    torch.manual_seed(0)
    options = "--scale=2", "--size=8", "--epochs=3", "--batch-size=4", "--cache-gb=0.01"
    train_super_resolution.main([str(tmp_path), *options, f"--save={tmp_path / 'model.pt'}"])
    first, _, last = map(float, re.findall(r"PSNR ([\d.]+)", capsys.readouterr().out))
    assert last > max(first, 25)
