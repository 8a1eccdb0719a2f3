"""Each kind of dataset, through the loader."""

import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline.storage import spans
from tests.support.images import encoded, noise, photo
from tests.support.shared import DATA, needs_data

COUNT = 7
IMAGES = np.stack([photo(20, 28, seed=seed) for seed in range(COUNT)])
MASKS = np.stack([noise(20, 28, channels=0, seed=seed) % 34 for seed in range(COUNT)])
LABELS = [0, 0, 0, 0, 0, 1, 1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("loading")
    for i, label in enumerate(LABELS):
        for folder, pixels in ("images", IMAGES[i]), ("masks", MASKS[i]):
            (root / folder / str(label)).mkdir(parents=True, exist_ok=True)
            (root / folder / f"{label}/{i}.png").write_bytes(encoded(pixels, "PNG"))
    rows = [f"images/{label}/{i}.png,{label},photo {i}\n" for i, label in enumerate(LABELS)]
    (root / "table.csv").write_text("image,label,text\n" + "".join(rows))
    return root


def loaded(dataset, batch_size=3, **options):
    with fl.Loader(dataset, [], batch_size, layout="HWC", threads=2, **options) as loader:
        batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


class Own:
    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return Image.fromarray(IMAGES[index]).convert("RGBA"), LABELS[index]


def test_every_layout_gives_the_same_samples_alone_and_joined(root):
    layouts = [
        fl.open(root / "images"),
        fl.open((root / "images").as_uri()),
        fl.open(root / "table.csv"),
        fl.open(IMAGES, label=LABELS),
        fl.open([encoded(image, "PNG") for image in IMAGES], label=LABELS),
        fl.open(Own(), classes=["0", "1"]),
    ]
    for dataset in *layouts, sum(layouts[1:], layouts[0]):
        found = loaded(dataset, shuffle=True)
        assert sorted(found["index"]) == list(range(len(dataset)))
        assert_array_equal(found["image"], IMAGES[found["index"] % COUNT])
        assert_array_equal(found["label"], np.take(LABELS, found["index"] % COUNT))


def test_masks_from_files_and_memory(root, monkeypatch):
    pairs = fl.open(root, image="images", mask="masks")
    assert_array_equal(loaded(pairs + fl.open(IMAGES, mask=MASKS))["mask"], [*MASKS, *MASKS])
    wide = MASKS.astype(np.int64) * 1000
    assert_array_equal(loaded(fl.open(IMAGES, mask=wide))["mask"], wide)
    monkeypatch.setattr(spans, "READS_FILES", False)
    assert_array_equal(loaded(pairs)["mask"], MASKS)


def test_cityscapes_arrives_as_train_ids(tmp_path):
    for name, pixels in [
        ("leftImg8bit/val/ulm/ulm_000000_000019_leftImg8bit.png", IMAGES[0]),
        ("gtFine/val/ulm/ulm_000000_000019_gtFine_labelIds.png", MASKS[0]),
    ]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(encoded(pixels, "PNG"))
    expected = np.full(34, 255)
    expected[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = range(19)
    assert_array_equal(loaded(fl.open(tmp_path))["mask"][0], expected[MASKS[0]])


def test_field_functions_run_in_the_threads(root):
    threads = set()

    def tokens(text):
        threads.add(threading.current_thread())
        return np.frombuffer(text.encode(), np.uint8)

    found = loaded(fl.open(root / "table.csv", fields={"text": tokens}).one_hot())
    assert [bytes(row) for row in found["text"]] == [b"photo %d" % i for i in range(COUNT)]
    assert_array_equal(found["label"], np.eye(2)[LABELS])
    assert threading.current_thread() not in threads
    with pytest.raises(fl.DataError, match=r"0\.png: the function for its field 'text'"):
        loaded(fl.open(root / "table.csv", fields={"text": int}))


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_failing_field_function_loses_only_its_sample(root, batch_size):
    fields = {"text": lambda text: 12 // (int(text[-1]) - 2)}
    dataset = fl.open([root / "table.csv"] * 2, fields=fields)
    found = loaded(dataset, batch_size, on_error="skip")
    assert found["index"].tolist() == [i for i in range(14) if i % COUNT != 2]
    assert found["text"].tolist() == [-6, -12, 12, 6, 4, 3] * 2


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_label_that_is_found_wrong_when_read_loses_only_its_sample(one_hot):
    dataset = fl.open(Own()).one_hot(1) if one_hot else fl.open(Own(), classes=["cat"])
    assert loaded(dataset, on_error="skip")["index"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(fl.SampleError, match=r"Own\[5\]: its label (is )?1"):
        loaded(dataset)


def test_a_state_is_refused_by_other_images_in_memory():
    images = noise(300 * 2, 4).reshape(300, 2, 4, 3)
    changed = images.copy()
    changed[151, 1, 2, 0] ^= 1
    state = fl.Loader(fl.open(images), [], 4).state_dict()
    fl.Loader(fl.open(list(images)), [], 4).load_state_dict(state)
    for other in changed, images.reshape(300, 4, 2, 3):
        with pytest.raises(fl.ConfigError):
            fl.Loader(fl.open(other), [], 4).load_state_dict(state)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_skipped_samples_take_their_labels_with_them(root, batch_size):
    names = ["images/0/0.png", "gone.png", "images/0/2.png"]
    files = fl.open(names, root=root, label=[5, 6, 7], check=False)
    dataset = files + fl.open([b"not an image", IMAGES[4]], label=[8, 9])
    found = loaded(dataset, batch_size, on_error="skip")
    assert found["label"].tolist() == [5, 7, 9]
    assert_array_equal(found["image"], IMAGES[[0, 2, 4]])


def test_balanced_epochs():
    found = loaded(fl.open(IMAGES, label=LABELS).balanced(), 7, shuffle=True, epochs=100)
    assert 0.43 < found["label"].mean() < 0.57  # it is 0.29 in the data


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataset_in_use_works_after_a_fork(root):
    dataset = fl.open(root / "table.csv") + fl.open(Own())
    expected = loaded(dataset)["image"]
    if (child := os.fork()) == 0:
        same = False
        try:
            same = np.array_equal(loaded(dataset)["image"], expected)
        finally:
            os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


@needs_data
def test_real_voc_masks_are_palette_indices():
    paths = sorted((DATA / "voc/SegmentationClass").iterdir())
    with fl.Loader(fl.open(DATA / "voc"), [], 1) as loader:
        for batch, path in zip(loader, paths, strict=True):
            with Image.open(path) as mask:
                assert_array_equal(batch["mask"][0], mask)
