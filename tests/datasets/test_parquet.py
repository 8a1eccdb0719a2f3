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
    for dataset in map(fl.open, (source, mapped, tmp_path / "a.parquet")):
        assert dataset.classes == NAMES
        assert_holds(dataset, range(9))
        assert_holds(pickle.loads(pickle.dumps(dataset)), range(9))
    assert not fl.open(mapped).samples(np.arange(9)).needs_preparing
    assert_holds(fl.open(mapped.select([7, 2, 3])), [7, 2, 3])
    assert_holds(fl.open(mapped.select(range(2, 8))), range(2, 8))
    splits = datasets.DatasetDict(train=source, test=source.select([4]))
    assert_holds(fl.open(splits, split="test"), [4])
    with pytest.raises(fl.DataError, match=r"\['train', 'test'\]"):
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
