import pytest

from tests.support.images import encoded, photo
from tests.support.shards import write

pytest.importorskip("torch")

from examples import diffusion_loader


def test_two_runs_take_the_steps_of_one(tmp_path, capsys):
    for i in range(7):
        write(tmp_path / f"data/{i}.jpg", encoded(photo(60, 60 + 120 * (i % 2), seed=i)))
        write(tmp_path / f"data/{i}.txt", b"photo %d\n" % i)

    def run(steps, state):
        options = "--size=128", "--batch-size=2", f"--steps={steps}", f"--state={tmp_path / state}"
        diffusion_loader.main([str(tmp_path / "data"), *options])
        return capsys.readouterr().out.splitlines()

    buckets, whole = ["bucket 192x64: 3 images", "bucket 128x128: 4 images"], run(6, "whole")
    assert whole[:2] == buckets
    assert run(3, "parts") + run(3, "parts")[2:] == whole
    assert any(line.startswith("(2, 3, 64, 192) [60, 180, 0, 0, 64, 192] 'photo") for line in whole)
