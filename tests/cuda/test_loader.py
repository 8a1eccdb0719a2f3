"""Batches on a device: their making in pieces, the ways round the kernels, and their lifetime."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import feedline as fl
from feedline import transforms as T
from feedline.codecs import pillow
from feedline.cuda import device, executor, job, launch, records, trial
from feedline.cuda.staging import twins
from feedline.errors import BadSample
from feedline.plan import adjustments
from tests.support.card import DEVICE, INTERPRETED, assert_same, compare, needs_card, torch
from tests.support.images import encoded, noise, photo, write_photos
from tests.support.loaders import AUGMENTING, tiny_dataset
from tests.support.loading import pipeline_of


@pytest.fixture
def waves(monkeypatch):
    """The memory that each wave has asked for. The trial's would be among them."""
    monkeypatch.setattr(trial, "fault", lambda *_: None)
    sizes, memory = [], device.Device.memory
    monkeypatch.setattr(
        device.Device, "memory", lambda d, size: sizes.append(size) or memory(d, size)
    )
    return sizes


@pytest.mark.parametrize("threads", [1, 3])
def test_many_batches_keep_their_order_and_skip_as_on_the_cpu(threads):
    options = {"shuffle": True, "on_error": "skip", "threads": threads}
    card = compare(tiny_dataset(23, bad=(0, 7, 8)), [T.RandomCrop(4)], 3, passes=2, **options)
    assert len(card.errors) == 3 and card.stats.samples == 40


@pytest.mark.parametrize("stage", ["decoding", "augmenting"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_verdict_does_not_advise_the_device_that_is_in_use(kind, stage):
    with fl.Loader(fl.open([encoded(noise(8, 8), kind)]), [], 1, device=DEVICE) as loader:
        loader.stats.reset()
        list(loader)
    verdict = replace(loader.stats, waited_for={stage: 1}).verdict
    assert f"limited by {stage}" in verdict and "device=" not in verdict
    assert ("feedline index" in verdict) == (kind == "JPEG" and stage == "decoding")


def test_a_padded_batch_has_zeros_for_its_failures():
    options = {"on_error": "skip", "shard": (0, 2), "max_error_share": 1}
    assert len(compare(tiny_dataset(7, bad=(2, 6)), [T.CenterCrop(4)], 3, **options).errors) == 2


def test_a_batch_is_split_to_fit_the_lane(monkeypatch, waves):
    monkeypatch.setattr(launch, "LANE_BYTES", 20_000)
    monkeypatch.setattr(job, "_MOST_BLOCK_BYTES", 1)
    compare(tiny_dataset(3), [T.Resize(12)])
    assert len(waves) == 3
    monkeypatch.setattr(job, "_MOST_BLOCK_BYTES", 1 << 20)
    compare(tiny_dataset(8), [T.Resize(12)])
    assert 3 + 2 < len(waves) < 3 + 8 and max(waves) <= 20_000


def test_an_image_too_large_for_a_lane_is_left_to_the_cpu(monkeypatch, waves):
    monkeypatch.setattr(job, "LANE_BYTES", 40_000)
    monkeypatch.setattr(executor, "_FIRST_ROOM", 256)
    card = compare(fl.open([encoded(photo(120, 130))]), [T.Pad(1), T.Resize(8)])
    assert card.stats.decoded_on_gpu == 0 and max(waves) < 4000


def test_a_row_that_waits_for_a_block_is_not_read_again(monkeypatch, tmp_path):
    (path := tmp_path / "only.png").write_bytes(encoded(noise(5, 6), "PNG"))
    loader, wanted = (fl.Loader(fl.open(tmp_path), (), 1, device=d) for d in (DEVICE, "cpu"))
    wanted = list(wanted)
    monkeypatch.setattr(job, "Block", lambda *given: path.unlink() or launch.Block(*given))
    assert_same(list(loader), wanted)


def test_rows_larger_than_usual_still_share_a_wave(monkeypatch, waves):
    monkeypatch.setattr(job, "_ROW_BYTES", 1)
    compare(fl.open([encoded(noise(5, 6), "PNG")] * 3), (), threads=1)
    assert len(waves) == 1


def test_a_loader_may_be_made_in_inference_mode():
    """The trial then runs in that mode, and its lane is used later by threads that are not."""
    card = device.open_device(DEVICE)
    card.free()
    with torch.inference_mode(), card.lane():
        assert not card.memory(1).is_inference()


def test_an_operation_without_a_twin_runs_on_the_cpu_and_is_counted(monkeypatch):
    lacking = twins.HAS_TWIN.copy()
    lacking[adjustments.SOLARIZE] = 0
    monkeypatch.setattr(job, "HAS_TWIN", lacking)
    dataset = fl.open([encoded(photo(20, 20, seed)) for seed in range(2)])
    card = compare(dataset, [T.Resize(15), T.RandomSolarize(99, 1), T.Resize(9)])
    assert card.stats.ran_on_cpu == {"solarize": 2}


def test_images_of_different_sizes_are_explained_unless_the_odd_one_fails(monkeypatch):
    files = [encoded(noise(8, 8), "PNG"), encoded(noise(8, 9), "PNG")]
    with pytest.raises(fl.ConfigError, match="differ after the steps"):
        list(fl.Loader(fl.open(files), (), 2, device=DEVICE))
    compare(fl.open(files), (), 1)

    def refuse(*_):
        raise BadSample("Pillow refuses it")

    monkeypatch.setattr(pillow, "decode_image", refuse)
    odd = encoded(noise(16, 8, 0), quality=5)[:-4] + b"\xff\xd9"  # only decoding shows the cut
    assert len(compare(fl.open([odd, files[0], files[0]]), (), on_error="skip").errors) == 1


def test_without_triton_the_cpu_makes_the_batches(monkeypatch, caplog):
    monkeypatch.setattr(device, "find_spec", lambda name: None)
    options = {"on_error": "skip", "dtype": "bfloat16", "layout": "channels_last"}
    compare(tiny_dataset(9, bad=(4,)), AUGMENTING, 4, fallback="Triton is not installed", **options)
    assert "Triton is not installed" in caplog.text


def test_the_trial_passes_and_notices_wrong_pixels_and_errors(monkeypatch):
    if INTERPRETED:
        monkeypatch.setattr(trial, "SIDE", 9)
        monkeypatch.setattr(trial, "DRAWS", 1)
        monkeypatch.setattr(trial, "_SAVED_AS", [("L", "JPEG", {"quality": 9}), ("RGB", "PNG", {})])
    card, pipeline = device.open_device(DEVICE), pipeline_of([T.Resize(5), T.MixUp(num_classes=2)])
    monkeypatch.setattr(trial, "_verdicts", {})
    assert trial.fault(card, pipeline, False) is None
    named = launch.kernel_named
    monkeypatch.setattr(launch, "kernel_named", lambda n: named(n.replace("accurate", "fast")))
    assert "differ from the CPU's" in trial.fault(card, pipeline, False)
    monkeypatch.setattr(launch, "kernel_named", lambda n: named("missing.kernel"))
    assert "cannot be compiled or run (ModuleNotFoundError" in trial.fault(card, pipeline, False)


def test_leaving_early_stops_every_thread():
    before = set(threading.enumerate())
    with fl.Loader(tiny_dataset(40), [T.CenterCrop(2)], 2, threads=2, device=DEVICE) as loader:
        next(iter(loader))
    assert set(threading.enumerate()) == before


def test_an_error_while_launching_reaches_the_consumer(monkeypatch):
    loader = fl.Loader(tiny_dataset(9), (), 2, device=DEVICE)
    monkeypatch.setattr(device.Device, "memory", lambda *_: torch.empty(-1))
    with pytest.raises(RuntimeError, match="negative dimension"):
        list(loader)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gpu", "device must be"),
        ("cuda:x", "device must be"),
        ("cuda:99", "the last GPU is" if torch.cuda.is_available() else "or pass device='cpu'"),
        *[("mps", "no Apple GPU")] * (not torch.backends.mps.is_available()),
    ],
)
def test_a_device_that_cannot_be_used_says_why(name, words):
    with pytest.raises(fl.ConfigError, match=words):
        fl.Loader(tiny_dataset(1), (), 1, device=name)


@pytest.mark.parametrize(
    ("rank", "current", "count", "chosen"),
    [("", 0, 4, 0), ("2", 0, 4, 2), ("2", 3, 4, 3), ("2", 0, 1, 0)],
)
def test_plain_cuda_follows_the_script_or_else_the_local_rank(
    monkeypatch, rank, current, count, chosen
):
    monkeypatch.setenv("LOCAL_RANK", rank)
    assert device.default_index(current, count) == chosen


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_once_and_to_exact_arithmetic(capability):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    lines = subprocess.check_output([sys.executable, script, str(capability)], env=environment)
    kernels = [json.loads(line) for line in lines.splitlines()]
    assert [kernel["name"] for kernel in kernels] == list(records.KERNELS)
    for kernel in kernels:
        assert kernel["variants"] == 1 and kernel["cubin"] and not kernel["inexact"], kernel
        # Only the IDCT's transposition should go through shared memory.
        assert kernel["relayouts"] <= kernel["name"].startswith("idct"), kernel


@needs_card
@pytest.mark.parametrize("train", [False, True])
def test_photos_of_real_sizes(tmp_path, train):
    write_photos(tmp_path, 60, size=(900, 1300))
    card = compare(fl.open(tmp_path), fl.recipes.imagenet(train), 25, passes=2)
    assert card.stats.decoded_on_gpu == 120


@needs_card
def test_memory_is_bounded_and_level_and_nothing_recompiles():
    dataset = fl.open([encoded(photo(3000, 4000))] * 64)
    loader = fl.Loader(dataset, fl.recipes.imagenet(True), 64, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _ in range(6):
        assert sum(len(batch["index"]) for batch in loader) == 64
    assert torch.cuda.max_memory_allocated() - before < 10**9
    for name in records.KERNELS:
        caches = launch.kernel_named(name).function.device_caches.values()
        assert all(len(cache[0]) <= 1 for cache in caches)


@needs_card
def test_a_batch_outlasts_the_work_queued_on_it_and_nothing_waits_for_that_work():
    dataset, stream, sums = tiny_dataset(64), torch.cuda.Stream(), []
    loader = fl.Loader(dataset, [T.Resize((256, 256))], 4, device="cuda")
    wanted = [batch["image"].sum() for batch in loader]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(5 * 10**9)
        sums = [batch["image"].sum() for batch in loader]
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(torch.stack(sums), torch.stack(wanted))


@needs_card
def test_offsets_hold_past_two_gigabytes():
    steps = [T.Resize((2048, 2048)), T.ToDtype("float32")]
    dataset = tiny_dataset(48)
    (batch,) = fl.Loader(dataset, steps, 48, device="cuda")
    (last,) = fl.Loader(dataset[[47]], steps, 1, device="cpu")
    assert batch["image"].nbytes > 2**31
    assert_same(batch["image"][47:], last["image"])


@needs_card
def test_the_last_card_can_be_named():
    name = f"cuda:{torch.cuda.device_count() - 1}"
    (batch,) = fl.Loader(tiny_dataset(2), AUGMENTING, 2, device=name)
    assert batch["image"].device == batch["label"].device == torch.device(name)
