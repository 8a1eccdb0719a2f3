import multiprocessing
import runpy
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

import feedline as fl
from tests.support.images import write_photos
from tests.support.launching import ROOT, as_json, finish, free_port, reports, start, torchrun
from tests.support.loaders import AUGMENTING, dealt_back, steps_of

PROGRAMS = Path(__file__).parent / "programs"


def one_process(folder, epochs):
    loader = fl.Loader(fl.open(folder), AUGMENTING, 6, shuffle=True, on_error="skip")
    return as_json([step for _ in range(epochs) for step in steps_of(loader)])


def test_three_ranks_on_an_empty_cache_are_killed_and_two_go_on(tmp_path):
    pytest.importorskip("torch")
    write_photos(tmp_path / "data", 25)[4].write_bytes(b"\xff\xd8 cut")
    program = PROGRAMS / "torch_training.py", tmp_path / "data", tmp_path, tmp_path / "checkpoint"
    cache = {"FEEDLINE_CACHE": tmp_path / "cache"}
    assert "SIGKILL" in finish(torchrun(3, *program, **cache), succeeds=False)
    killed = reports(tmp_path, 3)
    finish(torchrun(2, *program, **cache))
    resumed = reports(tmp_path, 2)

    expected = list(map(sorted, one_process(tmp_path / "data", 3)))
    for ranks, steps in ((killed, expected[:9]), (resumed, expected[7:])):
        assert list(map(sorted, dealt_back(rank["steps"] for rank in ranks))) == steps
    compiled = [kernel for rank in killed + resumed for kernel in rank["compiled"]]
    assert len(compiled) == len(set(compiled)) > 3


def test_lightning_resumes_from_its_own_checkpoints_wherever_they_were_taken(tmp_path):
    if find_spec("lightning") is None:
        pytest.skip("Lightning is not installed")
    write_photos(tmp_path / "data", 13)
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    finish(start(PROGRAMS / "lightning_training.py", tmp_path / "data", tmp_path, **meeting))
    ranks = reports(tmp_path, 2)
    assert dealt_back(rank["unbroken"] for rank in ranks) == one_process(tmp_path / "data", 3)
    for rank in ranks:
        assert len(rank["resumed"]) == 9 + 3 + 1
        rest = {name: rank["unbroken"][int(name.split("=")[1]) :] for name in rank["resumed"]}
        assert rank["resumed"] == rest


def test_the_evaluation_example_gives_the_one_rank_score(tmp_path):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    write_photos(tmp_path / "data", 7)
    model = torchvision.models.resnet18(num_classes=3).eval()
    model.fc.bias.data[2] = 1e4  # it answers the class of the last sample, which pads the batch
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    example = ROOT / "examples/distributed_evaluation.py"
    assert runpy.run_path(example)["score"](model, fl.open(tmp_path / "data"), "cpu") == [2, 7]
    assert "(2 of 7)" in finish(torchrun(2, example, tmp_path / "data", tmp_path / "weights.pt"))


def test_a_spawned_process_continues_a_pickled_loader(tmp_path):
    write_photos(tmp_path, 13)
    first, second = (fl.Loader(fl.open(tmp_path), AUGMENTING, 6, shuffle=True) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert as_json(pool.submit(steps_of, second).result()) == one_process(tmp_path, 1)[1:]
