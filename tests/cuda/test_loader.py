"""Batches on a device: their making in pieces, the ways round the kernels, and their lifetime."""

import gc
import json
import os
import subprocess
import sys
import threading
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import feedline as fl
from feedline import transforms as T
from feedline.codecs import pillow
from feedline.cuda import backend, blocks, device, records, self_test
from feedline.cuda.failure import KernelFailure
from feedline.cuda.staging import registry
from feedline.datasets.schema import IMAGES
from feedline.errors import BadSample
from feedline.plan import operations
from feedline.runtime.batches import Batches
from tests.support.gpu import (
    DEVICE,
    INTERPRETED,
    assert_same,
    by_the_kernels,
    compare,
    needs_gpu,
    torch,
)
from tests.support.images import encoded, noise, photo, write_photos
from tests.support.loaders import AUGMENTING, tiny_dataset
from tests.support.loading import pipeline_of

NO_KERNEL = SimpleNamespace(function=None, units=1, serial=False, options={})
LARGER_THAN_THE_SMALLEST_BLOCK = encoded(noise(150, 150), "PNG")


@pytest.mark.parametrize("threads", [1, 3])
def test_many_batches_keep_their_order_and_skip_as_on_the_cpu(threads):
    options = {"shuffle": True, "on_error": "skip", "threads": threads}
    gpu = compare(tiny_dataset(23, bad=(0, 7, 8)), [T.RandomCrop(4)], 3, passes=2, **options)
    assert len(gpu.errors) == 3 and gpu.stats.samples == 40


@pytest.mark.parametrize("stage", ["decoding", "augmenting"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_verdict_does_not_advise_the_device_that_is_in_use(kind, stage):
    with fl.Loader(fl.open([encoded(noise(8, 8), kind)]), [], 1, device=DEVICE) as loader:
        loader.stats.reset()
        list(loader)
    verdict = replace(loader.stats, waited_for={stage: 1}).verdict
    assert f"limited by {stage}" in verdict and "device=" not in verdict
    assert ("feedline index" in verdict) == (kind == "JPEG" and stage == "decoding")


def test_a_padded_batch_has_copies_in_place_of_its_failures():
    options = {"on_error": "skip", "shard": (0, 2), "max_error_share": 1}
    assert len(compare(tiny_dataset(7, bad=(2, 6)), [T.CenterCrop(4)], 3, **options).errors) == 2


def test_a_batch_is_split_to_fit_the_stream(monkeypatch, waves):
    monkeypatch.setattr(blocks, "STREAM_BYTES", 20_000)
    compare(tiny_dataset(8), [T.Resize(12)])
    assert 2 < len(waves) < 8 and max(waves) <= 20_000


def test_an_upload_larger_than_a_stream_gets_memory_of_its_own(monkeypatch, waves):
    monkeypatch.setattr(blocks, "STREAM_BYTES", 100)
    compare(tiny_dataset(2), [T.Resize(12)])
    assert len(waves) == 2 and min(waves) > 100


def test_a_batch_is_split_to_fit_its_blocks(monkeypatch, waves):
    monkeypatch.setattr(backend, "_MOST_BLOCK_BYTES", 1)
    compare(fl.open([LARGER_THAN_THE_SMALLEST_BLOCK] * 3), ())
    assert len(waves) == 3


def test_a_usual_batch_goes_in_one_wave_and_its_pinned_memory_is_used_again(monkeypatch, waves):
    pinned, plain = [], device.Device.pinned
    monkeypatch.setattr(device.Device, "pinned", lambda d, n: pinned.append(n) or plain(d, n))
    compare(tiny_dataset(5), [T.Resize(6)], passes=3)
    assert len(waves) == 3 and len(pinned) == 1


def test_an_image_too_large_for_a_stream_is_left_to_the_cpu(monkeypatch, waves):
    monkeypatch.setattr(backend, "STREAM_BYTES", 40_000)
    monkeypatch.setattr(backend, "_FIRST_ROOM", 256)
    gpu = compare(fl.open([encoded(photo(120, 130))]), [T.Pad(1), T.Resize(8)])
    assert gpu.stats.decoded_on_gpu == 0 and max(waves) < 4000


def test_a_row_that_waits_for_a_block_is_not_read_again(monkeypatch, tmp_path):
    (path := tmp_path / "only.png").write_bytes(LARGER_THAN_THE_SMALLEST_BLOCK)
    loader, wanted = (fl.Loader(fl.open(tmp_path), (), 1, device=d) for d in (DEVICE, "cpu"))
    wanted, plain = list(wanted), backend.GpuBackend.block

    def block(shared, rows, least):
        if least:
            path.unlink()
        return plain(shared, rows, least)

    monkeypatch.setattr(backend, "_ROW_BYTES", 1)
    monkeypatch.setattr(backend.GpuBackend, "block", block)
    assert_same(by_the_kernels(loader), wanted)
    assert not path.exists()


def test_rows_larger_than_usual_still_share_a_wave(monkeypatch, waves):
    monkeypatch.setattr(backend, "_ROW_BYTES", 1)
    compare(fl.open([LARGER_THAN_THE_SMALLEST_BLOCK] * 3), (), threads=1)
    assert len(waves) == 1


def test_a_loader_may_be_made_in_inference_mode():
    """The self-test then runs in that mode, and threads that are not use its stream later."""
    gpu = device.open_device(DEVICE)
    gpu.free()
    with torch.inference_mode(), gpu.stream():
        assert not gpu.memory(1).is_inference()


def test_an_operation_without_a_twin_runs_on_the_cpu_and_is_counted(monkeypatch):
    lacking = registry.HAS_STAGER.copy()
    lacking[operations.SOLARIZE] = 0
    monkeypatch.setattr(backend, "HAS_STAGER", lacking)
    dataset = fl.open([encoded(photo(20, 20, seed)) for seed in range(2)])
    gpu = compare(dataset, [T.Resize(15), T.RandomSolarize(99, 1), T.Resize(9)])
    assert gpu.stats.ran_on_cpu == {"solarize": 2}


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


@pytest.mark.parametrize(
    ("triton", "reason"),
    [(None, "Triton is not installed"), (SimpleNamespace(__version__="3.3.1"), "3.3.1 is too old")],
)
def test_without_a_recent_triton_the_cpu_makes_the_batches(monkeypatch, caplog, triton, reason):
    monkeypatch.setitem(sys.modules, "triton", triton)
    options = {"on_error": "skip", "dtype": "bfloat16", "layout": "channels_last"}
    compare(tiny_dataset(9, bad=(4,)), AUGMENTING, 4, fallback=reason, **options)
    assert reason in caplog.text


@pytest.fixture
def short_self_test(monkeypatch):
    if INTERPRETED:
        monkeypatch.setattr(self_test, "SIDE", 9)
        monkeypatch.setattr(self_test, "DRAWS", 1)
        monkeypatch.setattr(
            self_test, "_SAVED_AS", [("L", "JPEG", {"quality": 9}), ("RGB", "PNG", {})]
        )
    monkeypatch.setattr(self_test, "_verdicts", {})


def test_the_self_test_passes_and_notices_wrong_pixels_and_errors(short_self_test, kernels):
    gpu, pipeline = device.open_device(DEVICE), pipeline_of([T.Resize(5), T.MixUp(num_classes=2)])
    assert self_test.fault(gpu, pipeline, IMAGES) is None
    kernels[records.number_of("idct.accurate")] = kernels[records.number_of("idct.fast")]
    assert "differ from the CPU's" in self_test.fault(gpu, pipeline, IMAGES)
    kernels[records.number_of("idct.accurate")] = NO_KERNEL
    assert "cannot be compiled or run (KernelFailure" in self_test.fault(gpu, pipeline, IMAGES)


@pytest.mark.parametrize("back_to_bytes", [False, True])
def test_the_self_test_allows_a_rare_level_only_where_floats_become_bytes(
    short_self_test, monkeypatch, back_to_bytes
):
    gpu = device.open_device(DEVICE)
    self_test._verdicts[gpu], plain = None, Batches.take

    def one_level_off(*given):
        outputs = plain(*given)
        if torch.is_tensor(outputs[0]["image"]):
            outputs[0]["image"].view(-1)[0] ^= 1
        return outputs

    monkeypatch.setattr(Batches, "take", one_level_off)
    floats = [T.ToDtype("float32", True), T.RandomContrast(0.5, 1.5), T.ToDtype("uint8", True)]
    pipeline = pipeline_of([T.Resize(8), *floats * back_to_bytes])
    assert (self_test.fault(gpu, pipeline, IMAGES) is None) == back_to_bytes


@pytest.mark.parametrize("mixes", [False, True])
def test_kernels_that_fail_in_mid_pass_cost_one_notice_and_no_batch(kernels, caplog, mixes):
    steps = [T.RandomCrop(4), *[T.MixUp(num_classes=99)] * mixes]
    options = {"shuffle": True, "threads": 2, "on_error": "skip"}
    dataset = tiny_dataset(60, bad=(17, 41))
    gpu, cpu = (fl.Loader(dataset, steps, 2, device=d, **options) for d in (DEVICE, "cpu"))
    gpu._engine.scheduler.backend.most_rows = lambda: 0  # so that not all batches are made ahead
    batches = iter(gpu)
    first = next(batches)
    assert gpu.stats.gpu_fallback is None
    kernels[records.number_of("mixing.mix" if mixes else "output.write")] = NO_KERNEL
    assert_same([first, *batches], list(cpu))
    assert_same(list(gpu), list(cpu))
    assert "failed during a pass" in gpu.stats.gpu_fallback and gpu.stats.gpu is None
    assert caplog.text.count("batches are made on the CPU") == 1
    assert (gpu.stats.samples, gpu.stats.skipped) == (2 * 58, 2 * 2)


def test_the_failed_jobs_memory_is_free_before_the_cpu_takes_over(monkeypatch):
    loader, batches = fl.Loader(tiny_dataset(9), [T.CenterCrop(2)], 3, device=DEVICE), []

    def take(pool, shape, *_):
        batches.append(weakref.ref(tensor := torch.empty(shape)))
        return tensor

    def no_room(*_):
        raise KernelFailure("there is no room")

    monkeypatch.setattr(device.Pool, "take", take)
    monkeypatch.setattr(device.Device, "memory", no_room)
    next(iter(loader))
    assert batches and all(batch() is None for batch in batches)


def test_leaving_early_stops_every_thread():
    before = set(threading.enumerate())
    with fl.Loader(tiny_dataset(40), [T.CenterCrop(2)], 2, threads=2, device=DEVICE) as loader:
        next(iter(loader))
    assert set(threading.enumerate()) == before


def test_another_error_while_launching_reaches_the_consumer(monkeypatch):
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


@needs_gpu
@pytest.mark.parametrize("train", [False, True])
def test_photos_of_real_sizes(tmp_path, train):
    write_photos(tmp_path, 60, size=(900, 1300))
    gpu = compare(fl.open(tmp_path), fl.recipes.imagenet(train), 25, passes=2)
    assert gpu.stats.decoded_on_gpu == 120


@needs_gpu
def test_memory_is_bounded_and_level():
    dataset = fl.open([encoded(photo(3000, 4000))] * 64)
    loader = fl.Loader(dataset, fl.recipes.imagenet(True), 64, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _ in range(6):
        assert sum(len(batch["index"]) for batch in loader) == 64
    assert torch.cuda.max_memory_allocated() - before < 1.3e9
    assert loader.stats.gpu_fallback is None


@needs_gpu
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


@needs_gpu
def test_a_cuda_graph_can_be_captured_while_the_loader_works():
    loader = fl.Loader(tiny_dataset(4000), [T.Resize((512, 512))], 40, threads=2, device="cuda")
    batches, graph = iter(loader), torch.cuda.CUDAGraph()
    images, count = next(batches)["image"], 1
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        total = images.sum()
        count += sum(1 for _ in zip(range(20), batches, strict=False))
    graph.replay()
    assert total == images.sum() and count + len(list(batches)) == 100
    assert loader.stats.gpu_fallback is None


@needs_gpu
def test_deterministic_mode_fills_no_batch_after_it_is_made():
    torch.use_deterministic_algorithms(True)
    try:
        compare(tiny_dataset(400), [T.Resize((512, 512)), T.ToDtype("float32")], 40)
    finally:
        torch.use_deterministic_algorithms(False)


@needs_gpu
def test_without_room_to_work_in_the_cpu_makes_the_batches():
    loader = fl.Loader(tiny_dataset(40), [T.Resize((512, 512))], 20, device="cuda")
    loader.close()
    gc.collect()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + device.STREAM_BYTES * 0.9
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert_same(list(loader), list(fl.Loader(loader.dataset, loader.steps, 20, device="cpu")))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "no room" in loader.stats.gpu_fallback


@needs_gpu
def test_offsets_hold_past_two_gigabytes():
    steps = [T.Resize((2048, 2048)), T.ToDtype("float32")]
    dataset = tiny_dataset(48)
    (batch,) = by_the_kernels(fl.Loader(dataset, steps, 48, device="cuda"))
    (last,) = fl.Loader(dataset[[47]], steps, 1, device="cpu")
    assert batch["image"].nbytes > 2**31
    assert_same(batch["image"][47:], last["image"])


@needs_gpu
def test_the_last_gpu_can_be_named():
    name = f"cuda:{torch.cuda.device_count() - 1}"
    (batch,) = fl.Loader(tiny_dataset(2), AUGMENTING, 2, device=name)
    assert batch["image"].device == batch["label"].device == torch.device(name)


@pytest.mark.parametrize(("layout", "dtype"), [("CHW", "uint8"), ("HWC", "bfloat16")])
def test_padded_batches_and_their_geometry_are_the_cpus(layout, dtype):
    sizes = (9, 5), (4, 12), (7, 7)
    pairs = [(encoded(photo(*size)), encoded(noise(*size, 0) % 3, "PNG")) for size in sizes]
    steps = [T.RandomHorizontalFlip(), T.PadBatch(4, fill=7), T.ReportGeometry()]
    compare(fl.open(pairs), [*steps, T.Decode(check_masks=False)], layout=layout, dtype=dtype)
