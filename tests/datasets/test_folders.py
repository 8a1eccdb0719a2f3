import multiprocessing
import os
import pickle
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import fsspec
import numpy as np
import pytest

import feedline as fl
from feedline.datasets.files import listing
from feedline.datasets.tables.python_lists import from_samples
from feedline.storage import spans
from tests.support.listings import make_files, read_labels, read_names

# Sorting whole paths, or walking depth first, gives another order than ImageFolder's.
NESTED = [
    *("B/z.PNG", "a/10.jpg", "a/2.JPEG", "a/x/z.jpg", "a/x-y/a.jpg", "a/x/deep/a.jpg"),
    *("a b/é.jpg", "a-b/0.webp"),
]
NOT_DATA = [".git/a.jpg", "a/.hidden.jpg", "a/.cache/b.jpg", "a/notes.txt", "__MACOSX/a/b.jpg"]


def link(path, folder):
    with suppress(OSError):
        path.symlink_to(folder, target_is_directory=True)
    if os.name == "nt" and not path.is_symlink():
        pytest.skip("Windows makes links only with a privilege, and Wine only pretends to")


@pytest.fixture
def tree(tmp_path):
    return make_files(tmp_path / "data", NESTED + NOT_DATA)


def test_class_folders(tree):
    dataset = fl.open(tree)
    assert dataset.classes == ["B", "a", "a b", "a-b"]
    assert read_names(dataset) == NESTED
    assert read_labels(dataset) == [0, 1, 1, 1, 1, 1, 2, 3]
    assert dataset.key(-1) == (tree / NESTED[-1]).as_posix()


def test_order_is_image_folders(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    theirs = datasets.ImageFolder(make_files(tmp_path, NESTED))
    for ours in fl.open(tmp_path), from_samples(theirs.samples, theirs.classes):
        assert ours.classes == theirs.classes
        assert [(sample["key"], sample["label"]) for sample in ours] == theirs.samples


def test_samples_on_trust_fail_only_when_read(tmp_path):
    dataset = from_samples([(tmp_path / "gone.jpg", 3)])
    with pytest.raises(fl.SampleError, match=r"gone\.jpg: .*(No such file|does not exist)"):
        dataset[0]


def test_flat_and_unlabelled_folders(tree, tmp_path):
    flat = fl.open(make_files(tmp_path / "flat", ["b.jpg", "a.png"]))
    assert (flat.classes, read_names(flat), read_labels(flat)) == ([], ["a.png", "b.jpg"], [-1, -1])
    assert read_labels(fl.open(tree, label=False)) == [-1] * len(NESTED)


def test_loose_images_and_folders_without_images_are_not_classes(tree):
    make_files(tree, ["cover.jpg", "0logs/run.txt"])
    dataset = fl.open(tree)
    assert (dataset.classes[0], read_names(dataset)) == ("B", NESTED)


def test_classes_number_two_splits_alike(tmp_path):
    make_files(tmp_path, [f"train/{c}/0.jpg" for c in "abc"] + ["val/c/0.jpg", "odd/d/0.jpg"])
    train = fl.open(tmp_path, split="train")
    val = fl.open(tmp_path / "val", classes=train.classes)
    assert (val.classes, read_labels(val)) == (train.classes, [2])
    with pytest.raises(fl.DataError, match="lacks 'd'"):
        fl.open(tmp_path / "odd", classes=train.classes)
    assert read_labels(fl.open([tmp_path / "val", tmp_path / "train"])) == [2, 0, 1, 2]


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["train/cat/0.jpg", "val/cat/0.jpg"], "split='train'"),
        (["train2017/0.jpg", "val2017/1.jpg"], "split='train2017'"),
        (["Training/cat/0.jpg"], "split='Training'"),
        (["images/0.jpg", "masks/0.png"], "image='images', mask='masks'"),
        (["train_img/0.png", "train_label/0.png"], "image='train_img', mask='train_label'"),
        (["scans/0.jpg", "gt/0_gt.png"], "image='scans', mask='gt'"),
        (["0.jpg", "1.jpg", "thumbs/0.jpg"], "label=False"),
    ],
)
def test_other_layouts_do_not_pass_for_classes(tmp_path, names, advice):
    make_files(tmp_path, names)
    with pytest.raises(fl.DataError, match=advice):
        fl.open(tmp_path)
    assert fl.open(tmp_path, label="folder").classes


@pytest.mark.parametrize("classes", [["bus", "car", "train"], ["with_mask", "without_mask"]])
def test_classes_that_only_sound_like_other_layouts(tmp_path, classes):
    assert fl.open(make_files(tmp_path, [f"{c}/0.jpg" for c in classes])).classes == classes


def test_clear_errors(tree, tmp_path):
    with pytest.raises(fl.DataError, match="nowhere does not exist"):
        fl.open(tmp_path / "nowhere")
    with pytest.raises(fl.DataError, match="holds no images"):
        fl.open(make_files(tmp_path / "texts", ["a/a.txt"]))
    with pytest.raises(fl.DataError, match="no folder for split='val'"):
        fl.open(tree, split="val")
    with pytest.raises(fl.ConfigError, match="clases= does not apply"):
        fl.open(tree, clases=["a"])
    with pytest.raises(fl.ConfigError, match="cannot be opened"):
        fl.open(3)


def test_globs(tree, tmp_path):
    odd = shutil.copytree(tree, tmp_path / "set [1]")
    assert read_names(fl.open(odd)) == NESTED
    assert read_names(fl.open(odd / "a" / "*.jpg")) == ["a/10.jpg"]
    labelled = fl.open(tree / "*" / "*", label="folder")
    assert (labelled.classes, len(labelled)) == (["B", "a", "a b", "a-b"], 5)
    assert read_names(fl.open([tree / "B/*", tree / "a/*.jpg"])) == ["B/z.PNG", "a/10.jpg"]
    with pytest.raises(fl.DataError, match="No image matches"):
        fl.open(tree / "*.gif")


def test_links_are_followed_but_not_round_loops(tree, tmp_path):
    make_files(tmp_path / "elsewhere", ["c.jpg"])
    link(tree / "c", tmp_path / "elsewhere")
    link(tree / "a/x/up", tree / "a")
    link(tree / "a/out", tmp_path)
    link(tree / "a/self", tree / "a/self")
    assert read_names(fl.open(tree)) == [*NESTED, "c.jpg"]
    assert read_names(fl.open(tree / "**/z.*")) == ["B/z.PNG", "a/x/z.jpg"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_and_a_later_chdir(tmp_path, monkeypatch):
    names = [os.fsdecode(b"caf\xe9/\xff.jpg"), "line\nbreak/a\\b.jpg"]
    make_files(tmp_path / "data", names)
    monkeypatch.chdir(tmp_path)
    opened = [fl.open("data"), fl.open("data"), fl.open([f"data/{name}" for name in names])]
    monkeypatch.chdir("/")
    assert [read_names(dataset) for dataset in opened] == [names] * 3


def _mount(tree):
    make_files(tree.parent / "unmounted", ["0.jpg"])


def _swap_folder(tree):
    shutil.move(tree / "B", tree.parent / "old")
    make_files(tree, ["B/other.png"])


def _add_keeping_times(tree):
    before = os.stat(tree / "a/x")
    make_files(tree, ["a/x/new.jpg"])
    os.utime(tree / "a/x", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("stamps", ["fine", "coarse"])
@pytest.mark.parametrize(
    "change",
    [
        lambda tree: make_files(tree, ["a/x/deep/new.jpg"]),
        lambda tree: make_files(tree, ["new/0.jpg"]),
        lambda tree: (tree / "a/10.jpg").unlink(),
        lambda tree: shutil.rmtree(tree / "a/x"),
        _mount,
        _swap_folder,
        _add_keeping_times,
    ],
)
def test_a_cached_listing_is_never_stale(tree, tmp_path, monkeypatch, change, stamps):
    if change is _mount:
        link(tree / "link", tmp_path / "unmounted")
    if stamps == "fine":  # so that they are trusted at once
        monkeypatch.setattr(listing, "_SETTLING_NS", 0)
        time.sleep(0.02)
    before = fl.open(tree, cache=tmp_path / "cache")
    change(tree)
    after = fl.open(tree, cache=tmp_path / "cache")
    assert before.fingerprint != after.fingerprint == fl.open(tree, cache=False).fingerprint
    assert before.identity == after.identity


@pytest.mark.skipif(os.name == "nt", reason="Windows has no times that show every change")
def test_reopening_lists_nothing_and_a_damaged_cache_costs_only_time(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_SETTLING_NS", 0)
    first = fl.open(tree, cache=tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.setattr(listing, "contents", None)
        assert fl.open(tree, cache=tmp_path / "cache").fingerprint == first.fingerprint
    [entry] = [p for p in (tmp_path / "cache/listings").iterdir() if not p.suffix]
    entry.write_bytes(entry.read_bytes().replace(b"10.jpg", b"11.jpg"))
    assert read_names(fl.open(tree, cache=tmp_path / "cache")) == NESTED


def test_fingerprint_follows_the_data_and_not_its_place(tree, tmp_path):
    moved, dataset = shutil.copytree(tree, tmp_path / "moved"), fl.open(tree)
    assert fl.open(moved).fingerprint == dataset.fingerprint
    others = [dataset[::-1], dataset[1:], dataset.balanced(), dataset.map_labels([1, 0, 2, 3])]
    assert len({view.fingerprint for view in [dataset, *others]}) == 5
    assert {view.identity for view in [*others, dataset + dataset]} == {dataset.identity}


def test_works_in_a_spawned_process(tree):
    dataset = pickle.loads(pickle.dumps(fl.open(tree)[::2] + fl.open(tree)[1:2]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(read_names, dataset).result() == [*NESTED[::2], NESTED[1]]


def test_folders_lists_and_pairs_by_url(tmp_path):
    bucket, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    names = [f"data/{name}" for name in NESTED + NOT_DATA] + ["img/0.jpg", "gt/0.png"]
    bucket.pipe({f"{root}/{name}": name.encode() for name in names})
    bucket.pipe({f"{root}/ids.csv": b"id,label\nimg/0,4", f"{root}/bad.txt": b"img/1.jpg 4"})
    remote, local = fl.open(f"{root}/data"), fl.open(make_files(tmp_path, NESTED))
    assert read_names(remote) == names[: len(NESTED)]
    assert remote.fingerprint == local.fingerprint
    assert read_names(fl.open(f"{root}/data/a/*.jpg")) == ["data/a/10.jpg"]
    assert read_names(fl.open(f"{root}/ids.csv")) == ["img/0.jpg"]
    assert read_names(fl.open([f"{root}/img/0.jpg", f"{root}/gt/0.png"])) == names[-2:]
    assert read_names(fl.open(root, image="img", mask="gt"), "mask") == ["gt/0.png"]
    with pytest.raises(fl.DataError, match=r"bad\.txt, line 1.*does not exist"):
        fl.open(f"{root}/bad.txt")


def test_files_are_read_in_python_where_kernels_cannot(tree, monkeypatch):
    dataset = fl.open(tree)
    dataset[0]  # so that the kernel is compiled, and cached, as it is on this machine
    monkeypatch.setattr(spans, "READS_FILES", False)
    samples = dataset.samples(np.arange(2))
    samples.close()
    assert samples.needs_preparing
    assert read_names(dataset) == NESTED


def test_a_local_folder_may_have_two_colons_in_its_name(tree, tmp_path):
    assert read_names(fl.open(shutil.copytree(tree, tmp_path / "set::1"))) == NESTED
