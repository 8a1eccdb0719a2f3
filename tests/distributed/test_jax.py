import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise, write_photos
from tests.support.launching import ROOT, as_json, finish, free_port, reports, start
from tests.support.loaders import AUGMENTING, dealt_back, steps_of, tiny_dataset
from tests.support.streaming import write_set

DEVICES = "--xla_force_host_platform_device_count={}"  # JAX 0.4 has no setting of its own for this.
os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": DEVICES.format(4)}
jax = pytest.importorskip("jax")
jax.config.update("jax_platforms", "cpu")  # TensorFlow may have imported JAX already

from feedline.jax import Loader  # noqa: E402


def along(*axes):
    mesh = jax.sharding.Mesh(jax.devices(), "data")
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_photos(folder, 19)
    return folder


def test_batches_lie_on_the_sharding_and_keep_their_shape():
    data, options = tiny_dataset(13, bad={3}), {"shuffle": True, "on_error": "skip"}
    batches = list(Loader(data, AUGMENTING, 8, sharding=along("data"), **options))
    assert steps_of(batches) == steps_of(fl.Loader(data, AUGMENTING, 8, **options))
    for batch in batches:
        assert isinstance(batch.pop("index"), np.ndarray)
        assert {name: [len(s.data) for s in a.addressable_shards] for name, a in batch.items()} == {
            name: [2, 2, 2, 2] for name in ("image", "label", "valid")
        }


def test_shards_are_shuffled_as_the_plain_loader_does(tmp_path):
    write_set(tmp_path, shards=5, each=3)
    data, options = fl.open(tmp_path, counts=True), {"shuffle": "shards", "window": 2}
    batches = Loader(data, AUGMENTING, 8, sharding=along("data"), **options)
    assert steps_of(batches) == steps_of(fl.Loader(data, AUGMENTING, 8, **options))


def test_buckets_have_full_batches_in_a_few_shapes():
    data = fl.open([noise(20, 20 + 20 * (i % 3 == 0), seed=i) for i in range(13)])
    steps = [T.ResizeToBucket(16, multiple=4), T.ReportGeometry(crop_top_left=True)]
    batches = list(Loader(data, steps, 4, shuffle=True, sharding=along("data")))
    assert steps_of(batches) == steps_of(fl.Loader(data, steps, 4, shuffle=True))
    assert {batch["image"].shape for batch in batches} == {(4, 3, 16, 16), (4, 3, 12, 20)}
    assert batches[0]["crop_top_left"].sharding == along("data")
    with pytest.raises(fl.ConfigError, match="no batch axis"):
        Loader(data, [T.SmartResize(), T.FlattenPatches()], 4, sharding=along("data"))


def test_the_state_counts_what_jax_was_given():
    first, second = (Loader(tiny_dataset(13), AUGMENTING, 4, True) for _ in range(2))
    running = iter(first)
    next(running)
    second.load_state_dict(first.state_dict())
    assert steps_of(second) == steps_of(running) != []


def test_a_batch_is_not_copied_and_not_overwritten(monkeypatch):
    pixels = np.stack([noise(128, 128, seed=i) for i in range(80)])
    put, addresses = jax.device_put, []

    def noting(array, sharding):
        addresses.extend([array.ctypes.data] * (array.ndim == 4))
        return put(array, sharding)

    monkeypatch.setattr(jax, "device_put", noting)
    kept = [
        b["image"] for b in Loader(fl.open(pixels), [], 4, layout="HWC", sharding=along("data"))
    ]
    assert [a.addressable_shards[0].data.unsafe_buffer_pointer() for a in kept] == addresses
    np.testing.assert_array_equal(np.concatenate(kept), pixels)


def test_bfloat16_is_the_rounded_float32():
    steps = [T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]
    (wide,), (narrow,) = (
        Loader(tiny_dataset(2), steps, 2, dtype=d) for d in (None, jax.numpy.bfloat16)
    )
    assert narrow["image"].dtype == jax.numpy.bfloat16
    assert (narrow["image"] == wide["image"].astype(jax.numpy.bfloat16)).all()


def test_an_integer_that_jax_would_wrap_is_refused():
    data = fl.open([noise(4, 4)], label=[1 << 40])
    with pytest.raises(fl.DataError, match="'label' holds 1099511627776"):
        list(Loader(data, [], 1))


def test_bad_arguments_fail_at_construction():
    for options, message in [
        ({"sharding": along("data")}, "4 parts, which does not divide its 6 rows"),
        ({"sharding": along(None, "data")}, "batch axis alone"),
        ({"sharding": "data"}, "batch axis alone"),
        ({"pad": False}, "pad stays on"),
    ]:
        with pytest.raises(fl.ConfigError, match=message):
            Loader(tiny_dataset(6), [], 6, **options)


def test_two_processes_read_what_the_sharding_gives_them(photos, tmp_path):
    program = Path(__file__).parent / "programs/jax_process.py", photos, tmp_path, free_port()
    for process in [start(*program, rank, XLA_FLAGS=DEVICES.format(2)) for rank in range(2)]:
        finish(process)
    ranks = reports(tmp_path, 2)
    whole = {n: as_json(steps_of(fl.Loader(fl.open(photos), AUGMENTING, n, True))) for n in (4, 8)}
    assert dealt_back(rank["divided"] for rank in ranks) == whole[8]
    assert ["reads with seed" in rank["error"] for rank in ranks if "error" in rank] == [True]
    for rank in ranks:
        assert rank["shared"] == whole[4]
        assert (rank["divided sizes"], rank["shared sizes"]) == ([8] * 3, [4] * 5)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Classes that any model can tell apart: each is bright in one channel."""
    folder = tmp_path_factory.mktemp("colours")
    for i in range(45):
        pixels = noise(40, 40, seed=i) // 2 + 127 * (np.arange(3) == i % 3).astype(np.uint8)
        (folder / str(i % 3)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{i % 3}/{i}.jpg")
    return folder


def test_the_jax_example_learns(colours):
    output = finish(start(ROOT / "examples/jax_training.py", colours, XLA_FLAGS=DEVICES.format(2)))
    first, second, third = map(float, re.findall(r"loss (\S+)", output))
    assert np.log(3) > first > second > third


@pytest.fixture
def with_keras(tmp_path):
    if find_spec("keras") is None:
        pytest.skip("Keras is not installed")
    return lambda *program: finish(start(*program, KERAS_BACKEND="jax", KERAS_HOME=tmp_path))


def test_the_keras_example_learns(colours, with_keras):
    output = with_keras(ROOT / "examples/keras_fit.py", colours, "--epochs=8")
    assert "accuracy on the training images: 1.0000" in output


def test_keras_meets_each_sample_once_an_epoch_and_resumes(with_keras):
    assert "as it should be" in with_keras(Path(__file__).parent / "programs/keras_epochs.py")
