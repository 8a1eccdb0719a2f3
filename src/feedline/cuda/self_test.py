"""Tries the GPU on a small built-in batch before it is trusted with a user's images."""

import io
import math
from typing import Any

import numpy as np
from PIL import Image

from feedline.codecs.seek_store import SeekStore
from feedline.cpu.backend import CpuBackend
from feedline.cuda import mix
from feedline.cuda.backend import GpuBackend
from feedline.cuda.device import Device
from feedline.datasets.schema import IMAGES_WITH_MASKS, Schema
from feedline.ops import mix as cpu_mixing
from feedline.plan.mixing import MIX
from feedline.plan.operations import TO_BYTES
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime.backend import run_now
from feedline.runtime.batches import Output
from feedline.runtime.request import BatchRequest, GivenSources
from feedline.runtime.workspace import Runtime
from feedline.transforms import Normalize, RandomHorizontalFlip, RandomResizedCrop

SIDE = 280  # of the images, which then have several groups of pieces
_WIDER = 5  # So the last MCU of a row is cut.
DRAWS = 6  # for each image, with the loader's own steps
_MANY_PIXELS = 1 << 18  # in a sample; more are drawn only once
_ROUNDING = {"float32": 1e-5, "float16": 1e-3, "int16": 1e-2}  # as shares of the largest value

# Where floats become uint8, about 3 values in 100,000 land on the next level. A later step can
# spread that: an equalisation may then move all the values of one level.
_ODD_SHARE = 0.01

_SAVED_AS: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("RGB", "JPEG", {"subsampling": 2}),
    ("RGB", "JPEG", {"subsampling": 1, "optimize": True}),
    ("RGB", "JPEG", {"subsampling": 0, "restart_marker_rows": 2}),
    ("L", "JPEG", {}),
    ("RGB", "PNG", {}),
)
_verdicts: dict[Device, str | None] = {}


def obstacle(device: Device, pipeline: Pipeline, schema: Schema) -> str | None:
    """Why this pipeline cannot run on the GPU, if it cannot."""
    if (step := pipeline.first_python_step) is not None:
        return f"{step!r} has no kernel for the GPU"
    if pipeline.later:
        return f"steps follow {pipeline.batch_steps[-1]!r}, which has to be the last on the GPU"
    # The interpreter would take minutes over the self-test.
    return device.obstacle() or (fault(device, pipeline, schema) if device.is_gpu else None)


def fault(device: Device, pipeline: Pipeline, schema: Schema) -> str | None:
    """What went wrong with the usual steps, which are tried once in a process, or with these."""
    try:
        if device not in _verdicts:
            builder = Builder()
            builder.extend([RandomResizedCrop(40), RandomHorizontalFlip(), Normalize([0.4], [0.2])])
            _verdicts[device] = _compare(
                device, Pipeline(builder), IMAGES_WITH_MASKS, 1, decodes=True
            )
        height, width, *_ = pipeline.fixed_shape(0) or (SIDE, SIDE)
        draws = DRAWS if height * width * len(pipeline.views) <= _MANY_PIXELS else 1
        found = _verdicts[device] or _compare(device, pipeline, schema, draws, decodes=False)
        return found or (_compare_mixing(device) if pipeline.batch_steps else None)
    except Exception as error:  # whatever Triton, its compilers or the driver raise
        last_line = str(error).strip().rpartition("\n")[2]
        return f"the kernels cannot be compiled or run ({type(error).__name__}: {last_line})"


def saved(image: Image.Image, kind: str, options: dict[str, Any]) -> bytes:
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def grainy_photo(size: tuple[int, int], seed: int = 0) -> Image.Image:
    """Smooth colour with grain, of this width and height."""
    random, (width, height) = np.random.default_rng(seed), size
    coarse = Image.fromarray(random.integers(0, 256, (height // 9, width // 9, 3), np.uint8))
    grain = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
    return Image.blend(coarse.resize(size, Image.Resampling.BICUBIC), grain, 0.2)


def _files(schema: Schema, target_scale: int) -> list[list[bytes]]:
    """For each layer, the files of samples that have an image in each format."""
    photo = grainy_photo((SIDE + _WIDER, SIDE))
    images = [saved(photo.convert(mode), kind, options) for mode, kind, options in _SAVED_AS]
    target = photo.resize((target_scale * photo.width, target_scale * photo.height))
    others = [photo.convert("L") if layer.holds_ids else target for layer in schema.layers[1:]]
    return [images, *([saved(other, "PNG", {})] * len(images) for other in others)]


def _compare(
    device: Device, pipeline: Pipeline, schema: Schema, draws: int, decodes: bool
) -> str | None:
    """Makes the batch without seek indexes, and again with those that the GPU found."""
    images, *others = _files(schema, pipeline.options.target_scale or 1)
    store = SeekStore(None, b"self-test")
    sources, schema = GivenSources(images, *others), Schema(schema.layers)
    on_gpu = GpuBackend(Runtime(pipeline, schema, store.address), device)
    # Each image is a batch of its own, since their sizes may differ.
    keys = np.arange(len(images) * draws)[:, None]
    requests = [BatchRequest(key % len(images), key, sources=sources) for key in keys]
    expected = run_now(CpuBackend(Runtime(pipeline, schema)), requests)
    rows = [row for row in range(len(keys)) if row not in expected.rows.failures]
    wanted = [expected.batches.take(row) for row in rows]
    odd_shares = [_ODD_SHARE if _truncates_floats(pipeline, row) else 0 for row in rows]
    store.open()
    try:
        for _ in range(2):
            with device.stream():
                job = run_now(on_gpu, requests)
                if not all(map(_agree, map(job.batches.take, rows), wanted, odd_shares)):
                    return "its pixels differ from the CPU's on a built-in batch"
            if decodes and job.decoded_on_gpu != sum(kind == "JPEG" for _, kind, _ in _SAVED_AS):
                return "it does not decode the built-in JPEGs"
    finally:
        store.close()
    return None


def _compare_mixing(device: Device) -> str | None:
    mixes = np.array([(1, 0.3, 0, 0, 0, 0), (2, 1, 2, 3, 20, 9), (0, 0.8, 0, 0, 0, 0)], MIX)
    values = np.random.default_rng(0).uniform(1, 255, (len(mixes), 2, 11, 30, 1))
    for dtype in (np.uint8, np.float32, np.float16, np.int16):
        batch: Any = (values + 0x4000 * (dtype is np.int16)).astype(dtype)  # bfloat16's 2 to 8
        with device.stream():
            mix.mix(tensor := device.upload(batch), mixes)
            cpu_mixing.mix(batch, mixes)
            if not close(tensor.cpu().numpy(), batch):
                return "it mixes a built-in batch otherwise than the CPU does"
    return None


def _truncates_floats(pipeline: Pipeline, key: int) -> bool:
    """Whether floats become uint8 for this draw, where their rounding can decide a whole level."""
    for view in range(len(pipeline.views)):
        plan, operations = pipeline.draw(view, SIDE, SIDE + _WIDER, key)
        if TO_BYTES in operations["kind"] or (pipeline.options.dtype, plan["item"]) == ("uint8", 4):
            return True
    return False


def _agree(made: list[Output], wanted: list[Output], odd_share: float) -> bool:
    for output, expected in zip(made, wanted, strict=True):
        for name, values in output.items():
            on_host = values if isinstance(values, np.ndarray) else values.cpu().numpy()
            if not close(on_host, expected[name], odd_share if name in ("image", "target") else 0):
                return False
    return True


def close(made: np.ndarray, wanted: np.ndarray, odd_share: float = 0) -> bool:
    """Integers are equal, and floats are so to rounding, but for a share of the values."""
    if made.shape != wanted.shape:
        return False
    tolerance = _ROUNDING.get(wanted.dtype.name, 0)
    if wanted.dtype == np.int16:  # bfloat16, which is the top of a float32
        made, wanted = ((x.astype(np.int32) << 16).view(np.float32) for x in (made, wanted))
    if tolerance:
        largest = float(np.abs(wanted).max(initial=0, where=np.isfinite(wanted)))
        same = np.isclose(made, wanted, 0, tolerance * largest, equal_nan=True)
    else:
        same = made == wanted
    return same.size - np.count_nonzero(same) <= math.ceil(odd_share * same.size)
