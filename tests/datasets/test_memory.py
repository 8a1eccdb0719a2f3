import io
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from tests.support.images import noise
from tests.support.listings import make_files, read_labels, read_names

STACK = np.stack([noise(5, 7, seed=seed) for seed in range(4)])


@pytest.mark.parametrize(
    "images",
    [STACK, STACK.transpose(0, 3, 1, 2), list(STACK), [Image.fromarray(image) for image in STACK]],
)
def test_pixels_in_any_form_survive_pickling(images):
    dataset = pickle.loads(pickle.dumps(fl.open(images, label=[3, 1, 0, 1])))
    assert_array_equal([sample["image"] for sample in dataset], STACK)
    assert read_labels(dataset) == [3, 1, 0, 1]


def test_an_array_is_not_copied():
    spans = fl.open(STACK).samples(np.array([2])).layers[0]
    assert spans["offset"][0] == STACK[2].ctypes.data


def test_keras_pairs_masks_and_columns():
    assert read_labels(fl.open((STACK[..., 0], np.arange(4)[:, None]))) == [0, 1, 2, 3]
    masks = STACK[..., 1].astype(np.int64)
    assert_array_equal(fl.open(STACK, mask=masks)[3]["mask"][..., 0], masks[3])
    wide = fl.open(STACK, mask=masks * 100)[3]["mask"]
    assert_array_equal(Image.open(io.BytesIO(wide)), masks[3] * 100)
    table = fl.open({"jpeg": [b"a", b"bc"], "text": ["x", "y z"]}, fields={"text": str.split})
    assert (read_names(table), table[1]["text"]) == (["a", "bc"], ["y", "z"])


@pytest.mark.parametrize(
    ("images", "message"),
    [(STACK / 255, "float64"), (STACK[..., :2], "shape"), ([b"a", None], "Image 1 in memory")],
)
def test_unusable_pixels_are_refused(images, message):
    with pytest.raises(fl.DataError, match=message):
        fl.open(images)


class Own:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        if self.items[index] is None:
            raise KeyError("lost")
        return self.items[index]


def test_users_own_sources(tmp_path):
    make_files(tmp_path, ["a.jpg"])
    dataset = fl.open(Own([(b"x", "dog"), (tmp_path / "a.jpg", "cat")]))
    assert (dataset.classes, read_labels(dataset)) == (["cat", "dog"], [1, 0])
    assert read_names(pickle.loads(pickle.dumps(dataset))) == ["x", "a.jpg"]
    items = [{"pixels": image, "mask": image[..., 0], "age": 9} for image in STACK]
    sample = fl.open(Own(items), image="pixels", fields=["age"])[2]
    assert_array_equal(sample["image"], STACK[2])
    assert (sample["mask"].shape, sample["age"], sample["label"]) == ((5, 7, 1), 9, -1)
    with pytest.raises(fl.DataError, match=r"Own\[0\]: it has no 'image'.*'pixels'"):
        fl.open(Own(items))


def test_failures_of_a_joined_source_stay_with_their_rows():
    own = fl.open(Own([(b"x", 1), None, (b"z", 0.5), (b"w", 2)]))
    samples = (fl.open([b"m"], label=[7]) + own).samples(np.array([4, 0, 2, 1, 3]))
    samples.prepare(0, 3)
    assert list(samples.failures) == [2]
    samples.prepare(3, 5)
    assert "KeyError('lost')" in samples.failures[2]
    assert "label 0.5" in samples.failures[4]
    assert samples.columns(np.array([0, 1, 3]))["label"].tolist() == [2, 7, 1]


def test_a_source_with_state_gives_each_thread_its_own_sample():
    class Cursor(Own):
        buffer = np.zeros((2, 2), np.uint8)

        def __getitem__(self, index):
            self.buffer[:] = index
            time.sleep(0.002)
            return self.buffer

    with ThreadPoolExecutor(4) as pool:
        samples = list(pool.map(fl.open(Cursor(range(12))).__getitem__, range(12)))
    assert [sample["image"].max() for sample in samples] == list(range(12))
