import os
import runpy
import signal
import sys

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.commands import run
from tests.support.docstrings import run_example
from tests.support.images import encoded, noise, write_photos
from tests.support.launching import ROOT
from tests.support.loaders import AUGMENTING
from tests.support.ray_cluster import local_cluster
from tests.support.shapes import drawn_shapes
from tests.support.streaming import downloads, write_set
from tests.support.web import serving

ray = pytest.importorskip("ray")
pytest.importorskip("ray.data")

from feedline.ray import read  # noqa: E402

BAD = 4


@pytest.fixture(scope="module", autouse=True)
def two_nodes():
    with local_cluster(1, 1):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, 21)[BAD].write_bytes(b"no image")
    return root


def collected(table):
    """The columns, in the order of the dataset."""
    rows = sorted(table.take_all(), key=lambda row: row["index"])
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize(("tasks", "batch_size"), [(1, 32), (4, 2), (21, 32)])
def test_rows_are_the_loaders_however_the_work_is_divided(folder, tasks, batch_size):
    data, options = fl.open(folder), {"seed": 3, "on_error": "skip"}
    table = read(data, AUGMENTING, batch_size=batch_size, override_num_blocks=tasks, **options)
    got, (want,) = collected(table), fl.Loader(data, AUGMENTING, 21, pad=True, **options)
    for name, values in want.items():
        values[BAD] = BAD if name == "index" else 0  # where the loader has a copy of another row
        np.testing.assert_array_equal(got[name], values)
    assert got["key"] == [data.key(i) for i in range(21)]
    assert [i for i, cause in enumerate(got["error"]) if cause] == [BAD]
    assert "not a raster image" in got["error"][BAD]


def test_remote_shards_are_indexed_and_read_whole_by_one_task_each(tmp_path):
    write_set(tmp_path / "set", shards=6, each=5)
    (tmp_path / "set/sizes.json").unlink()
    (want,) = fl.Loader(fl.open(tmp_path / "set"), AUGMENTING, 30)
    with serving(tmp_path / "set") as site:
        result = run("index", site.url + "/", "--out", tmp_path / "side", "--ray", "--json")
        assert result.json["samples"] == 30 and len(list(tmp_path.glob("side/*/*.idx"))) == 6
        data = fl.open(site.url + "/", counts=tmp_path / "side")
        downloads(site)
        got = collected(read(data, AUGMENTING, batch_size=4, override_num_blocks=4))
        assert list(downloads(site).values()) == [1] * 5  # The first came when it was opened.
    for name, values in want.items():
        np.testing.assert_array_equal(got[name], values)
    assert got["key"][7].startswith(f"{site.url}/001.tar, 0007.jpg")


def test_mosaics_of_remote_shards_are_the_loaders(tmp_path):
    write_set(tmp_path / "set", shards=6, each=2)
    steps = [T.Mosaic(16)]
    (want,) = fl.Loader(fl.open(tmp_path / "set"), steps, 12)
    with serving(tmp_path / "set") as site:
        got = collected(read(fl.open(site.url + "/"), steps, override_num_blocks=2))
    np.testing.assert_array_equal(got["image"], want["image"])


def test_a_task_whose_files_all_fail_has_the_columns_of_the_others(tmp_path):
    import pyarrow.parquet

    data = fl.open({"image": [b"junk", encoded(noise(9, 9))], "text": ["a", "b"]}, fields=["text"])
    read(data, AUGMENTING, on_error="skip", override_num_blocks=2).write_parquet(tmp_path)
    first, second = map(pyarrow.parquet.read_schema, tmp_path.iterdir())
    assert first == second


@pytest.mark.parametrize("steps", [fl.recipes.yolo(True, 48), fl.recipes.detection(True)])
def test_each_row_has_its_objects(steps):
    data = drawn_shapes(np.random.default_rng(0), 9)
    rows = read(data, steps, batch_size=2, override_num_blocks=2).take_all()
    (batch,) = fl.Loader(data, steps, 9)
    assert len(rows) == 9
    for row in rows:
        np.testing.assert_array_equal(row["image"], batch["image"][row["index"]])
        for name, values in batch["objects"][row["index"]].items():
            np.testing.assert_array_equal(row[name], values, strict=name != "image_id")


def test_a_bad_file_stops_the_job_by_default(folder):
    data = fl.open(folder)
    with pytest.raises(Exception, match=f"{data.key(BAD)}: it is not a raster image"):
        read(data, AUGMENTING).take_all()


def test_a_killed_workers_task_is_made_again_on_two_nodes(tmp_path):
    files, mark = [encoded(noise(20, 24, seed=i)) for i in range(40)], tmp_path / "killed"

    class Fatal:
        """Kills the first worker that comes to sample 17, midway through its task."""

        driver = os.getpid()

        def __len__(self):
            return len(files)

        def __getitem__(self, i):
            if i == 17 and os.getpid() != self.driver and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return files[i], i

    def with_node(batch):
        return batch | {"node": [ray.get_runtime_context().get_node_id()] * len(batch["key"])}

    data = fl.open(Fatal())
    table = read(data, AUGMENTING, batch_size=2, override_num_blocks=4)
    got, (want,) = collected(table.map_batches(with_node)), fl.Loader(data, AUGMENTING, 40)
    assert mark.exists()
    assert len(set(got["node"])) == 2
    for name, values in want.items():
        np.testing.assert_array_equal(got[name], values)


def test_masks_and_images_of_their_own_sizes_with_odd_names(tmp_path):
    names, images = ["a.png", "b.png", os.fsdecode(b"caf\xe9.png")], []
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
    for i, name in enumerate(names):
        images.append(noise(9 + i, 12, seed=i))
        (tmp_path / "images" / name).write_bytes(encoded(images[i], "PNG"))
        (tmp_path / "masks" / name).write_bytes(encoded(images[i][..., 0], "PNG"))
    data = fl.open(tmp_path / "images", mask=tmp_path / "masks")
    got = collected(read(data, [], layout="HWC", batch_size=1))
    assert got["key"][2].endswith(r"caf\xe9.png")
    for image, mask, want in zip(got["image"], got["mask"], images, strict=True):
        np.testing.assert_array_equal(image, want)
        np.testing.assert_array_equal(mask, want[..., 0])


def test_a_row_has_its_target():
    images, targets = [noise(6, 8), noise(6, 8, seed=1)], [noise(12, 16), noise(12, 16, seed=1)]
    got = collected(read(fl.open(images, target=targets), T.CenterCrop(4), layout="HWC"))
    np.testing.assert_array_equal(got["target"], np.stack(targets)[:, 2:10, 4:12])


def test_each_row_has_the_shape_of_its_own_bucket():
    data = fl.open([noise(20, 20 + 9 * (i % 3), seed=i) for i in range(7)])
    steps = [T.ResizeToBucket(16, True, multiple=4), T.ReportGeometry(crop_top_left=True)]
    got = collected(read(data, steps, batch_size=3))
    for batch in fl.Loader(data, steps, 2):
        for name in ("image", "crop_top_left"):
            np.testing.assert_array_equal([got[name][i] for i in batch["index"]], batch[name])


def test_views_are_columns_and_a_samples_crops_share_its_row(folder):
    data, steps = fl.open(folder)[2:6], [T.Views([T.FiveCrop(8)], [T.CenterCrop(6)])]
    (want,) = fl.Loader(data, steps, 4, on_error="skip")
    loaded = read(data, steps, on_error="skip").filter(expr=ray.data.expressions.col("valid"))
    got = collected(loaded)
    np.testing.assert_array_equal(got["image_0"], want["image"][0].reshape(3, 5, 3, 8, 8))
    np.testing.assert_array_equal(got["image_1"], want["image"][1])
    assert got["label"] == want["label"].tolist()


def test_what_a_table_cannot_hold_is_refused_at_once(folder):
    data = fl.open(folder)
    for arguments, options, message in [
        ((data, [T.MixUp(num_classes=3)]), {}, "works across a batch"),
        ((data, [T.SmartResize(), T.FlattenPatches()]), {}, "joins the patches"),
        ((data[:0], []), {}, "0 samples"),
        ((data, []), {"dtype": "bfloat16"}, "no bfloat16"),
        ((data, []), {"on_error": "ignore"}, "on_error"),
    ]:
        with pytest.raises(fl.ConfigError, match=message):
            read(*arguments, **options)


def test_the_embedding_example_writes_parquet(folder, tmp_path, monkeypatch):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    import pyarrow.parquet

    model, data = torchvision.models.resnet18().eval(), fl.open(folder)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    arguments = folder, tmp_path / "out", "--weights", tmp_path / "weights.pt"
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples/ray_embeddings.py"), run_name="__main__")

    rows = pyarrow.parquet.read_table(tmp_path / "out").sort_by("key").to_pylist()
    assert [row["key"] for row in rows] == [data.key(i) for i in range(21)]
    assert [i for i, row in enumerate(rows) if row["embedding"] is None] == [BAD]
    assert rows[BAD]["error"]
    (batch,) = fl.Loader(data[-2:], fl.recipes.imagenet(train=False), 2, device="cpu")
    model.fc = torch.nn.Identity()
    want = model(batch["image"]).detach().numpy()
    # The batch's size changes the order of float32 sums.
    np.testing.assert_allclose([row["embedding"] for row in rows[-2:]], want, atol=1e-4)


def test_the_docstrings_example_runs(tmp_path, monkeypatch):
    write_photos(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    assert run_example(read)["batch"]["image"].shape == (8, 3, 224, 224)
