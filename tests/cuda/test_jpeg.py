"""The GPU's JPEG decoder. The images are tiny, because the interpreter is slow."""

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.gpu import DEVICE, assert_same, by_the_kernels, compare
from tests.support.images import encoded, noise, photo

CROP = [T.RandomResizedCrop(12, (0.1, 0.5)), T.RandomHorizontalFlip()]


def coarse(height, width, seed=0, mode="RGB", **options):
    """A restart marker after each MCU keeps every thread's work short."""
    image = Image.fromarray(photo(height, width, seed)).convert(mode)
    return encoded(image, **{"quality": 30, "restart_marker_blocks": 1} | options)


def tall_mcus(side):
    """4:4:0, which Pillow does not write: a square 4:2:2 file has as many MCUs."""
    data = bytearray(coarse(side, side, subsampling=1))
    data[data.index(b"\xff\xc0") + 11] = 0x12
    return bytes(data)


def with_scan_changed(data, change):
    start = data.index(b"\xff\xda")
    start += 2 + data[start + 3]
    return data[:start] + change(data[start:-2]) + data[-2:]


@pytest.mark.parametrize("steps", [(), CROP], ids=["whole", "crops"])
def test_every_sampling_without_and_with_an_index(steps):
    files = [coarse(35, 33, subsampling=s, optimize=s == 1) for s in range(3)]
    files += [coarse(17, 9, mode="L"), tall_mcus(21)]
    gpu = compare(fl.open(files), steps, 1, passes=2)
    assert gpu.stats.decoded_on_gpu == 2 * len(files)


def test_one_channel_and_the_fast_idct():
    files = [coarse(20, 19, mode="L", quality=60)]
    assert compare(fl.open(files), [T.Decode(channels=1)]).stats.decoded_on_gpu == 1
    files = [coarse(16, 16, quality=q, subsampling=0) for q in (5, 50)]
    assert compare(fl.open(files), [T.Decode(idct="fast")]).stats.decoded_on_gpu == 2


def test_every_exif_turn():
    def turned(orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        return coarse(9, 14, exif=exif, quality=10, subsampling=0)

    steps = [T.Views([T.RandomCrop(7)], CROP, [T.LegacyResize((5, 6))])]
    assert compare(fl.open([turned(n) for n in range(2, 9)]), steps).stats.decoded_on_gpu == 7


def test_seek_points_found_on_the_gpu_serve_the_gpu_and_the_cpu(monkeypatch):
    """A scan of several pieces and no markers, with long codes and stuffed bytes."""
    data = encoded(noise(24, 32, 0), quality=97)
    assert len(data) > 1000 and data.count(b"\xff\x00") > 2
    dataset = fl.open([data])
    steps = [T.Views([T.CenterCrop(2)], [T.RandomCrop(9)])]
    gpu = compare(dataset, steps)
    assert gpu.stats.decoded_on_gpu == 1
    unindexed = list(fl.Loader(dataset, (), 1, device="cpu"))
    store = gpu._engine.seek_store
    assert store._tables[-1].filled == 1
    monkeypatch.setattr("feedline.engine.engine.PortableSeekStore", lambda *_: store)
    used = store._record["arena_used"].item()
    assert_same(by_the_kernels(fl.Loader(dataset, (), 1, device=DEVICE)), unindexed)
    (indexed,) = fl.Loader(dataset, (), 1)
    np.testing.assert_array_equal(indexed["image"], unindexed[0]["image"])
    assert store._record["arena_used"].item() == used  # neither had to make an index of its own


def test_other_files_join_the_batch_in_their_places():
    image = Image.fromarray(photo(18, 20))
    files = [
        encoded(image, "PNG"),
        coarse(18, 20),
        encoded(image, progressive=True),
        encoded(image.convert("CMYK")),
        encoded(image, keep_rgb=True),
        coarse(30, 4),
        encoded(image, "BMP"),
        coarse(18, 20, seed=1),
    ]
    assert compare(fl.open(files), CROP).stats.decoded_on_gpu == 2


def test_damaged_files_get_the_verdict_that_they_get_on_the_cpu():
    good, rng = coarse(16, 24, subsampling=0, quality=15), np.random.default_rng(0)
    plain = coarse(8, 16, mode="L", restart_marker_blocks=0)

    def flipped(scan):
        scan = bytearray(scan)
        scan[rng.integers(len(scan))] ^= 1 << rng.integers(8)
        return bytes(scan)

    files = [
        good,
        good[:-20],
        with_scan_changed(plain, lambda scan: scan[: len(scan) // 2]),
        with_scan_changed(plain, lambda scan: scan + b"\x55" * 9),
        with_scan_changed(plain, lambda scan: scan[:3] + b"\xff\x00" * 4 + scan[3:]),
        with_scan_changed(good, lambda scan: scan.replace(b"\xff\xd1", b"\xff\xd3")),
        good[:25] + b"\xff" * 64 + good[89:],  # a quantiser that overflows the IDCT
        *[with_scan_changed(good, flipped) for _ in range(8)],
    ]
    steps, options = [T.Resize((8, 16))], {"on_error": "skip", "max_error_share": 1}
    gpu = compare(fl.open(files, label=np.arange(len(files))), steps, passes=2, **options)
    assert gpu.errors and gpu.stats.decoded_by_pillow >= 6 and gpu.stats.decoded_on_gpu >= 2
    with pytest.raises(fl.SampleError, match="truncated"):
        list(fl.Loader(fl.open(files[:2]), steps, 2, device=DEVICE))


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"optimize": True}])
def test_a_first_pass_over_a_wide_flat_ground_is_left_to_the_cpu(options, waves):
    pixels = np.full((1000, 1200, 3), 255, np.uint8)
    pixels[-16:, -16:] = noise(16, 16)
    gpu = compare(fl.open([encoded(pixels, **options)]), [T.CenterCrop(4)])
    # One small wave shows that the GPU did not try first.
    assert gpu.stats.decoded_on_gpu == 0 and len(waves) == 1 and waves[0] < 4000


def test_a_wrong_index_stays_in_bounds(monkeypatch):
    """The store's seals keep such an index out, so here the staged runs and data are spoilt."""
    data = coarse(16, 32, restart_marker_blocks=2, quality=10, subsampling=0)
    loader = fl.Loader(fl.open([data]), (), 1, device=DEVICE)
    (first,) = loader
    from feedline.cuda import backend, records

    def scrambled(device, block, *rest, run=backend.send_block):
        memory = block.memory
        upload = memory[: records.UPLOAD.itemsize].view(records.UPLOAD)[0]
        task = memory[upload["tasks"] :][: 2 * records.TASK.itemsize].view(records.TASK)[1]
        scan = task["details"][: records.SCAN.itemsize].view(records.SCAN)[0]
        runs = memory[scan["runs"] :][: task["size"] * records.RUN.itemsize].view(records.RUN)
        runs["count"], runs["dc"] = 1023, 2047
        memory[scan["data"] :][:128] = noise(1, 128, 0)
        run(device, block, *rest)

    monkeypatch.setattr(backend, "send_block", scrambled)
    (second,) = by_the_kernels(loader)
    assert (
        second["image"].shape == first["image"].shape and (second["image"] != first["image"]).any()
    )
