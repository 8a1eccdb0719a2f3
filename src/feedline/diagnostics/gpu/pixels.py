"""Compares every operation, and every kind of JPEG, with the CPU's result."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.cuda.device import INTERPRETER
from feedline.cuda.self_test import grainy_photo, saved
from feedline.datasets.dataset import Dataset
from feedline.datasets.open import open
from feedline.diagnostics.gpu.comparison import Failed, compare
from feedline.type_hints import DtypeName, Layout

DRAWS = 96  # for each list of steps, which is enough for a policy to pick all that it has
_FLOATS = T.ToDtype("float32", scale=True)
_NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
_ALPHA = T.Decode(channels=4)
_SHRINK = T.Resize((11, 12))


def _on_both_types(*steps: T.Transform) -> list[list[T.Transform]]:
    return [[*before, step] for step in steps for before in ((), (_FLOATS,))]


# Lists of steps, which between them plan every operation. The groups are compiled side by side.
OPERATIONS: dict[str, list[list[T.Transform]]] = {
    "geometry": [
        [T.RandomCrop(9), T.RandomHorizontalFlip(), T.RandomVerticalFlip()],
        [T.Resize(32, "nearest")],
        [T.Resize(32, "bilinear")],
        [T.Resize(32, "bicubic")],
        [T.Resize(32, "lanczos")],
        [T.RandomResizedCrop(32, interpolation="opencv-linear"), T.RandomVerticalFlip()],
        [_ALPHA, T.Pad(1), _SHRINK],
        [_NORMALIZE, _SHRINK],
        [T.Pad(1), T.LegacyResize((9, 21))],
        *_on_both_types(T.Pad((1, 2, 3, 0), 1), T.Pad(3, 0, "reflect")),
        *_on_both_types(T.RandomErasing(1, value="random")),
    ],
    "warps": _on_both_types(
        *[
            T.RandomAffine(30, shear=10, interpolation=f)
            for f in ("nearest", "bilinear", "bicubic")
        ],
        T.RandomAffine(0, shear=20, interpolation="bicubic"),
        T.GaussianBlur((5, 3), (0.8, 2)),
        T.PillowBlur((1, 2)),
        T.RandomAdjustSharpness(1.8, p=1),
    ),
    "colour": [
        *_on_both_types(
            T.ColorJitter(0.6, 0.6, 0.9, 0.5),
            T.Grayscale(3),
            T.RandomAutocontrast(1),
            T.RandomPosterize(3, 1),
            T.RandomEqualize(1),
            T.RandomInvert(1),
        ),
        [T.RandomHSV(0.5)],
        *_on_both_types(T.RandomChannelPermutation()),
        *_on_both_types(T.TimmRandAugment("rand-m9-n1-p1")),
    ],
    "float values": [
        [_FLOATS, T.RandomContrast(0.5, 1.5)],
        [_FLOATS, T.RandomSaturation(0.3, 2)],
        [_FLOATS, T.RandomHue(0.5)],
        [_FLOATS, T.RandomWeightedGrayscale(1)],
        [_FLOATS, T.Clip(0.2, 0.7)],
        [_SHRINK, T.SubtractMean(np.arange(11 * 12 * 3).reshape(11, 12, 3) / 4)],
        [T.ReverseChannels()],
        [_NORMALIZE, T.ToDtype("uint8", True), T.Pad(1)],
    ],
}

Case = tuple[str, Callable[[], object]]


def operations(group: str, device: str) -> str:
    """Compares each list of steps in one group of `OPERATIONS`."""
    dataset, draws = _photos(device), 2 if device == INTERPRETER else DRAWS
    return _tried(
        (", ".join(map(repr, steps)), partial(compare, device, dataset, steps, draws))
        for steps in OPERATIONS[group]
    )


def batches(device: str) -> str:
    """Every type and layout, mixing, and masks."""
    dataset = _photos(device)
    mixers: dict[Layout, T.Transform] = {"CHW": T.MixUp(9), "channels_last": T.CutMix(9)}

    def cases(pairs: Dataset) -> Iterator[Case]:
        for dtype in get_args(DtypeName):
            steps: list[T.Transform] = [] if dtype == "uint8" else [_NORMALIZE]
            for layout, mixer in mixers.items():
                run = partial(compare, device, dataset, [*steps, mixer], 4, 1, dtype, layout)
                yield f"{dtype}, {layout}, {mixer!r}", run
        steps = [T.RandomResizedCrop(9), T.Pad(1), T.CutMix(9)]
        yield "masks", partial(compare, device, pairs, steps, 4)

    with tempfile.TemporaryDirectory() as folder:
        return _tried(cases(_pairs(Path(folder), _side(device))))


def decoding(device: str) -> str:
    """Without seek indexes, and then with those that the GPU found."""
    photo, turned = grainy_photo((_side(device) * 2 + 1, _side(device))), Image.Exif()
    turned[0x0112] = 6
    kinds: dict[str, bytes] = {
        "4:4:4": saved(photo, "JPEG", {"subsampling": 0, "quality": 95}),
        "4:2:2": saved(photo, "JPEG", {"subsampling": 1, "optimize": True}),
        "4:2:0": saved(photo, "JPEG", {"subsampling": 2}),
        "grey": saved(photo.convert("L"), "JPEG", {}),
        "restart markers": saved(photo, "JPEG", {"restart_marker_blocks": 3}),
        "turned": saved(photo, "JPEG", {"exif": turned}),
    }
    if device != INTERPRETER:
        kinds["12 megapixels"] = saved(grainy_photo((4032, 3024)), "JPEG", {"quality": 90})
    crop = T.RandomResizedCrop(_side(device) // 2)

    def on_gpu(data: bytes, steps: list[T.Transform]) -> None:
        stats = compare(device, open([data]), steps, 1, 3)
        if stats.decoded_on_gpu != stats.samples:
            raise Failed("the CPU decoded it")

    def cases() -> Iterator[Case]:
        for name, data in kinds.items():
            yield name, partial(on_gpu, data, [])
            yield f"{name}, cropped", partial(on_gpu, data, [crop])
        yield "the fast IDCT", partial(on_gpu, kinds["4:2:0"], [T.Decode(idct="fast")])
        others = [saved(photo, "PNG", {}), saved(photo, "JPEG", {"progressive": True})]
        files = [*others, *_damaged(kinds["4:2:0"])]
        yield (
            "other and damaged files",
            partial(compare, device, open(files), [crop], len(files), 2),
        )

    return _tried(cases())


def _tried(cases: Iterator[Case]) -> str:
    """Tries them all, and names each that fails."""
    count = 0
    problems: dict[str, list[str]] = {}
    for name, run in cases:
        count += 1
        try:
            run()
        except Failed as failure:
            problems.setdefault(str(failure), []).append(name)
    if problems:
        named = {
            p: "all" if len(names) == count else "; ".join(names) for p, names in problems.items()
        }
        raise Failed(" ".join(f"In {names}: {problem}." for problem, names in named.items()))
    return f"{count} cases equal the CPU's"


def _side(device: str) -> int:
    """The interpreter takes seconds for a tiny image."""
    return 13 if device == INTERPRETER else 97


def _photos(device: str) -> Dataset:
    size = _side(device) + 4, _side(device)
    return open([saved(grainy_photo(size, seed), "PNG", {}) for seed in range(2)], label=[0, 1])


def _pairs(folder: Path, side: int) -> Dataset:
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for seed in range(2):
        photo = grainy_photo((side + 4, side), seed)
        photo.save(folder / "images" / f"{seed}.png")
        photo.convert("L").point(lambda level: level % 5).save(folder / "masks" / f"{seed}.png")
    return open(folder, image="images", mask="masks", cache=False)


def _damaged(data: bytes) -> Iterator[bytes]:
    yield data[: len(data) * 3 // 4]
    scan = data.index(b"\xff\xda")
    for place in np.linspace(scan + 16, len(data) - 3, 12, dtype=int).tolist():
        yield data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]
