"""`feedline bench --verify`. Its parts are slow in the interpreter, so only some are run here."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import feedline as fl
from feedline import transforms as T
from feedline.cuda import records, self_test
from feedline.cuda.staging import registry
from feedline.diagnostics.gpu import comparison, parts, pixels
from feedline.diagnostics.gpu.verify import verify
from feedline.plan.operations import KINDS
from tests.support.commands import refusal, run
from tests.support.gpu import DEVICE, INTERPRETED
from tests.support.images import encoded, noise
from tests.support.loading import pipeline_of


def test_the_cases_plan_every_operation_that_the_gpu_has():
    planned = set()
    for steps in (steps for group in pixels.OPERATIONS.values() for steps in group):
        pipeline = pipeline_of(steps)
        for key in comparison.random_keys(pixels.DRAWS, 0).tolist():
            planned |= set(pipeline.draw(0, 97, 101, key)[1]["kind"].tolist())
    assert planned == {kind for kind in range(KINDS) if registry.HAS_STAGER[kind]}


def test_a_part_passes_in_a_process_of_its_own():
    (outcome,) = verify(DEVICE, names=["float values"])
    assert (outcome.passed, outcome.finding) == (True, "8 cases equal the CPU's")


def test_it_fails_where_the_cpu_did_the_work_and_goes_on_past_a_crash(tmp_path, monkeypatch):
    (tmp_path / "triton.py").write_text("__version__ = '3.1.0'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(parts, "SIDE_BY_SIDE", {"unknown": None, "float values": None})
    monkeypatch.setattr(parts, "ALONE", {})
    outcome = run("bench", "--device", DEVICE, "--verify")
    assert outcome.exit_code == 1
    crashed, fell_back = (line for line in outcome.stdout.splitlines() if "FAILED" in line)
    assert crashed.endswith("it ended with code 1. KeyError: 'unknown'")
    assert "In all: the CPU made the batches, because Triton 3.1.0 is too old" in fell_back
    assert outcome.stdout.endswith("Failed: unknown, float values.\n")
    assert "numba:" in outcome.stdout


def test_a_wrong_pixel_is_noticed(monkeypatch, kernels):
    monkeypatch.setattr(self_test, "fault", lambda *_: None)
    dataset, steps = fl.open([encoded(noise(8, 8), "PNG")]), [T.Pad(1), T.RandomInvert(1)]
    assert comparison.compare(DEVICE, dataset, steps, 1).samples == 1
    kernels[records.number_of("colour.curve")] = kernels[records.number_of("memory.pack")]
    with pytest.raises(comparison.Failed, match=r'batch\["image"\] differs'):
        comparison.compare(DEVICE, dataset, steps, 1)


def test_it_needs_a_gpu_and_takes_no_data():
    assert "Pass --device cuda" in refusal("bench", "--verify", "--device", "cpu")
    assert "Give only --device" in refusal("bench", "photos", "--verify")
    if INTERPRETED:
        assert "cannot be used" in refusal("bench", "--verify")
