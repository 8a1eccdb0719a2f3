import os
import pickle
import shutil

import numpy as np
import pytest

import feedline as fl
from tests.support.images import encoded, noise
from tests.support.shards import assert_holds, columns, jpeg, stored, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

NAMES = ["tench", "goldfish", "shark"]
MASK = encoded(noise(24, 32, 0), "PNG")


def write_rows(path, numbers, **others):
    images = [{"bytes": jpeg(n), "path": None} for n in numbers]
    table = pa.table({"image": images, "label": [n % 3 for n in numbers], **others})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=3, write_page_checksum=True)
    return path


@pytest.fixture
def datasets():
    return pytest.importorskip("datasets")


def hugging_face(datasets, images):
    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=NAMES))
    labels = [n % 3 for n in range(len(images))]
    return datasets.Dataset.from_dict({"img": images, "kind": labels}, features)


@pytest.mark.parametrize("cache", ["cache", False])
def test_a_repository_opens_by_split(tmp_path, cache):
    cache = cache and tmp_path / cache
    write_rows(tmp_path / "data" / "train-00000-of-00002.parquet", range(7))
    write_rows(tmp_path / "data" / "train-00001-of-00002.parquet", range(7, 11))
    write_rows(tmp_path / "data" / "test-00000-of-00001.parquet", [20])
    with pytest.raises(fl.DataError, match="'test', 'train'"):
        fl.open(tmp_path)
    dataset = fl.open(tmp_path, split="train", cache=cache)
    assert dataset.key(8).endswith("train-00001-of-00002.parquet, row 1")
    assert_holds(dataset[[10, 0, 5]], [10, 0, 5])
    assert_holds(dataset, range(11))
    assert_holds(pickle.loads(pickle.dumps(dataset)), range(11))
    if cache:
        shutil.rmtree(cache)
        assert_holds(dataset, range(11))


def test_fields_and_masks(tmp_path):
    others = {"text": ["é", None], "n": [1, 2], "pair": [[1.0, 2.0], [3.0, 4.0]]}
    others |= {"objects": [{"id": [1]}, {"id": []}], "annotation": [MASK] * 2}
    path = write_rows(tmp_path / "a.parquet", range(2), **others)
    dataset = fl.open(path, mask="annotation", fields=["text", "n", "pair", "objects"])
    batch = columns(dataset)
    assert batch["text"] == ["é", ""] and batch["objects"] == others["objects"]
    assert batch["n"].tolist() == [1, 2] and batch["pair"].tolist() == others["pair"]
    assert (dataset[1]["image"], dataset[1]["mask"]) == (jpeg(1), MASK)
    with pytest.raises(fl.DataError, match=r"no column 'caption'; its columns are \['image'"):
        fl.open(path, fields=["caption"])


def test_missing_images_and_labels_name_their_row(tmp_path):
    path = write_rows(tmp_path / "a.parquet", range(3), image=[jpeg(0), None, jpeg(2)])
    (error,) = assert_holds(fl.open(path), [0, 2], lost=1)
    assert "a.parquet, row 1: its column 'image' holds no bytes" in str(error)
    with pytest.raises(fl.DataError, match=r"row 1: the label None is missing"):
        fl.open(write_rows(path, range(2), label=[0, None]))


def test_damage_loses_only_its_file_or_row_group(tmp_path):
    cut, damaged = (
        write_rows(tmp_path / "a.parquet", [9]),
        write_rows(tmp_path / "b.parquet", range(6)),
    )
    write(cut, cut.read_bytes()[:-20])
    data = bytearray(damaged.read_bytes())
    data[500] ^= 1
    write(damaged, bytes(data))
    errors = assert_holds(fl.open(tmp_path), [3, 4, 5], lost=4)
    assert errors[0].key.endswith("b.parquet, row 0") and errors[3].key == str(cut)
    assert all("damaged or cut short" in error.cause for error in errors)
    with pytest.raises(fl.DataError, match=r"a\.parquet: the Parquet file is damaged"):
        fl.open(cut)


def test_dataset_objects_and_their_files(tmp_path, datasets):
    source = hugging_face(datasets, [{"bytes": jpeg(n), "path": None} for n in range(9)])
    source.to_parquet(tmp_path / "a.parquet")
    source.save_to_disk(tmp_path / "saved", num_shards=2)
    mapped = datasets.load_from_disk(tmp_path / "saved")
    for dataset in map(fl.open, (source, mapped, tmp_path / "a.parquet", tmp_path / "saved")):
        assert dataset.classes == NAMES
        assert_holds(dataset, range(9))
        assert_holds(pickle.loads(pickle.dumps(dataset)), range(9))
    assert not fl.open(mapped).samples(np.arange(9)).needs_preparing
    assert_holds(fl.open(mapped.select([7, 2, 3])), [7, 2, 3])
    assert_holds(fl.open(mapped.select(range(2, 8))), range(2, 8))
    splits = datasets.DatasetDict(train=source, test=source.select([4]))
    splits.save_to_disk(tmp_path / "splits")
    for saved in splits, tmp_path / "splits":
        assert_holds(fl.open(saved, split="test"), [4])
    with pytest.raises(fl.DataError, match="'train', 'test'"):
        fl.open(splits)
    with pytest.raises(fl.ConfigError, match="streaming"):
        fl.open(source.to_iterable_dataset())


def test_dataset_objects_that_name_files(tmp_path, datasets):
    paths = [str(write(tmp_path / f"{n}.jpg", jpeg(n))) for n in range(3)]
    named = fl.open(hugging_face(datasets, paths))
    assert_holds(named, range(3))
    assert named.key(1) == paths[1] and named.classes == NAMES
    mixed = hugging_face(datasets, [{"bytes": jpeg(0), "path": None}, paths[1], None])
    samples, errors = stored(fl.open(mixed))
    assert [sample.image.data for sample in samples] == [jpeg(0), jpeg(1)]
    assert errors[0].key.startswith("row 2")
    assert_holds(fl.open(datasets.Dataset.from_dict({"path": paths, "label": [0, 1, 2]})), range(3))


def test_files_that_name_their_images(tmp_path, datasets):
    paths = [str(write(tmp_path / "photos" / f"{n}.jpg", jpeg(n))) for n in range(3)]
    hugging_face(datasets, paths).to_parquet(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["img"][0]["bytes"].as_py() is None
    named = fl.open(tmp_path / "a.parquet")
    assert_holds(named, range(3))
    assert named.key(1) == paths[1] and named.classes == NAMES
    plain = write_rows(tmp_path / "b.parquet", range(2), image=["0.jpg", "1.jpg"])
    assert_holds(fl.open(plain, root=tmp_path / "photos"), range(2))
    with pytest.raises(fl.DataError, match=r"b\.parquet, row 0: .*0\.jpg.*root="):
        fl.open(plain)
    cells = [{"bytes": jpeg(0), "path": "gone.jpg"}, {"bytes": None, "path": "photos/1.jpg"}]
    assert_holds(fl.open(write_rows(plain, range(2), image=cells)), range(2))


def test_views_of_bytes_and_text(tmp_path, datasets):
    images, texts = (
        pa.array([jpeg(0), jpeg(1)], pa.binary_view()),
        pa.array(["a", None], pa.string_view()),
    )
    path = write_rows(tmp_path / "a.parquet", range(2), image=images, text=texts)
    for source in path, datasets.Dataset(pq.read_table(path)):
        assert_holds(dataset := fl.open(source, fields=["text"]), range(2))
        assert columns(dataset)["text"] == ["a", ""]


def test_files_whose_classes_differ_are_refused(tmp_path, datasets):
    for name, classes in ("a", ["cat", "dog"]), ("b", ["dog", "fox"]), ("c", ["cat", "dog", "ox"]):
        features = datasets.Features(
            image=datasets.Image(), label=datasets.ClassLabel(names=classes)
        )
        rows = {"image": [{"bytes": jpeg(0), "path": None}], "label": [len(classes) - 1]}
        datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(fl.DataError, match=r"'dog' in .*b\.parquet, but 'cat' in .*classes="):
        fl.open(tmp_path)
    agreeing = fl.open(tmp_path / "[ac].parquet")
    assert [agreeing.classes[label] for label in agreeing.labels] == ["dog", "ox"]


def test_categories_number_the_classes(tmp_path):
    pandas = pytest.importorskip("pandas")
    label = pandas.Categorical(["shark", "tench"], NAMES)
    pandas.DataFrame({"image": [jpeg(2), jpeg(0)], "label": label}).to_parquet(tmp_path / "a.pq")
    assert_holds(dataset := fl.open(tmp_path / "a.pq"), [2, 0])
    assert dataset.classes == NAMES


def test_failed_downloads_are_no_samples(tmp_path):
    status = ["success", "failed_to_download", "success", "failed_to_resize"]
    table = {"key": list("abcd"), "status": status, "error_message": [None, "404", None, "small"]}
    table |= {"label": [0, 1, 2, 0], "jpg": [jpeg(0), None, jpeg(2), None]}
    pq.write_table(pa.table(table), tmp_path / "00000.parquet")
    assert_holds(fl.open(tmp_path), [0, 2])
    assert_holds(fl.open(tmp_path, check=False), [0, 2], lost=2)


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_file_that_was_replaced_fails(tmp_path, keeps_time):
    def rewrite(labels):
        table = pa.table({"image": [jpeg(n) for n in labels], "label": labels})
        pq.write_table(table, path, compression="none")
        os.utime(path, (5, 5 if keeps_time else 5 + labels[0]))
        return path.stat().st_size

    path = tmp_path / "a.parquet"
    size, touched = rewrite([0, 1]), fl.open(path, cache=False)
    replaced = fl.open(path, cache=False)
    path.chmod(0o600)
    assert_holds(touched, [0, 1])
    assert rewrite([1, 0]) == size
    assert "has changed" in assert_holds(replaced, [], lost=2)[0].cause
