"""Captions and other fields from the files beside images, and the names of a batch's files."""

import json

import fsspec
import numpy as np
import pytest

import feedline as fl
from feedline.datasets.packing import pack
from tests.support.images import encoded, noise

CAPTIONS = ["a café, at night", "two lines\nof text", ""]
NAMES = ["a", "b.v2", "c d"]


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "10_photos"
    root.mkdir()
    for i, (name, caption) in enumerate(zip(NAMES, CAPTIONS, strict=True)):
        (root / f"{name}.png").write_bytes(encoded(noise(6, 8, seed=i), "PNG"))
        (root / f"{name}.txt").write_bytes(caption.encode())
        (root / f"{name}.json").write_text(json.dumps({"score": i / 2}))
    return root


def one_batch(dataset, **options):
    (batch,) = fl.Loader(dataset, None, len(dataset), **options)
    return batch


@pytest.mark.parametrize("source", ["", "/..", "/*.png"])
def test_side_files_are_named_as_a_tars_members_are(source, folder):
    dataset = fl.open(f"{folder}{source}", fields=["txt", "json:score"])
    batch = one_batch(dataset[::-1])
    assert batch["txt"] == CAPTIONS[::-1] and batch["json:score"].tolist() == [1, 0.5, 0]
    assert ".txt" not in str(dataset)
    assert len(dataset.filter(lambda sample: sample["json:score"] > 0)) == 2


def test_a_function_can_change_each_caption(folder):
    assert one_batch(fl.open(folder, fields={"txt": len}))["txt"].tolist() == [16, 17, 0]


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbftwo lines\nof text", b"two lines\r\nof text\r\n", b"two lines\rof text "]
)
def test_a_caption_is_the_same_from_any_editor(data, folder):
    (folder / "b.v2.txt").write_bytes(data)
    assert fl.open(folder, fields=["txt"])[1]["txt"] == CAPTIONS[1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, folder):
    (folder / "a.txt").write_text(CAPTIONS[0], encoding)
    with pytest.raises(fl.SampleError, match=r"a\.txt.*name its encoding"):
        fl.open(folder, fields=["txt"])[0]
    assert fl.open(folder, fields=["txt"], encoding=encoding)[0]["txt"] == CAPTIONS[0]


def test_a_missing_caption_is_an_error_that_names_both_files_or_a_counted_skip(folder):
    (folder / "b.v2.txt").unlink()
    dataset = fl.open(folder, fields=["txt"])
    with pytest.raises(fl.SampleError, match=r"b\.v2\.png.*b\.v2\.txt"):
        one_batch(dataset)
    loader = fl.Loader(dataset, None, 3, on_error="skip")
    assert [batch["txt"] for batch in loader] == [CAPTIONS[::2]] and loader.stats.skipped == 1


def test_a_field_that_no_image_has_is_refused_at_once(folder):
    with pytest.raises(fl.DataError, match=r"a\.png.*a\.caption"):
        fl.open(folder, fields=["caption"])


def test_captions_come_with_pairs_and_from_buckets(folder):
    dataset = fl.open(folder.parent, image=folder.name, target=folder.name, fields=["txt"])
    assert one_batch(dataset)["txt"] == CAPTIONS
    bucket = f"memory://{folder.parent.name}"
    fsspec.filesystem("memory").put(str(folder), bucket, recursive=True)
    assert one_batch(fl.open(bucket, fields=["txt"]))["txt"] == CAPTIONS


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_packed_shards_keep_the_captions(format, folder, tmp_path):
    pack(fl.open(folder, fields=["txt"]), tmp_path / "out", format)
    assert sorted(one_batch(fl.open(tmp_path / "out", fields=["txt"]))["txt"]) == sorted(CAPTIONS)


def write_metadata(folder, texts):
    rows = [{"file_name": f"{name}.png", **text} for name, text in zip(NAMES, texts, strict=True)]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_fields_come_from_the_metadata_and_from_side_files_together(folder):
    write_metadata(folder, [{"text": text.upper()} for text in CAPTIONS])
    batch = one_batch(fl.open(folder, fields=["text", "txt"]))
    assert batch["text"] == [text.upper() for text in CAPTIONS] and batch["txt"] == CAPTIONS
    assert one_batch(fl.open(folder, fields=["txt"]))["txt"] == CAPTIONS


@pytest.mark.parametrize("lacking", [{}, {"text": None}, {"text": float("nan")}])
@pytest.mark.parametrize("field", ["text", "Text"])
def test_a_row_of_metadata_without_its_caption_is_named(field, lacking, folder):
    write_metadata(folder, [{"text": "x"}, lacking, {"text": ""}])
    with pytest.raises(fl.DataError, match=r"line 2: b\.v2\.png has no 'text'.*one\.$"):
        fl.open(folder, fields=[field])


@pytest.mark.parametrize("listed", [["a", "c d"], ["a", "./a", "c d"], ["a", "a", "c d", "c d"]])
def test_an_image_without_a_row_is_named_even_if_others_have_several(listed, folder):
    rows = [json.dumps({"file_name": f"{name}.png", "text": "x"}) for name in listed]
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    with pytest.raises(fl.DataError, match=r"none for '[^,]*b\.v2\.png'\. .*that file\.$"):
        fl.open(folder, fields=["text"])
    (folder / "b.v2.png").unlink()
    assert len(fl.open(folder, fields=["text"])) == len(listed)


def test_a_null_caption_in_a_side_file_is_a_missing_one(folder):
    for name, prompt in zip(NAMES, ["x", None, ""], strict=True):
        (folder / f"{name}.json").write_text(json.dumps({"prompt": prompt, "score": None}))
    dataset = fl.open(folder, fields=["json:prompt", "json:score"])
    loader = fl.Loader(dataset, None, 3, on_error="skip")
    assert [text for batch in loader for text in batch["json:prompt"]] == ["x", ""]
    assert "b.v2.json" in str(loader.errors)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_key_takes_a_batchs_indices(device, folder):
    if device:
        pytest.importorskip("torch")
    dataset = fl.open(folder)[np.array([2, 0, 1])]
    index = one_batch(dataset, device=device)["index"]
    assert dataset.key(index) == [f"{folder}/{NAMES[i]}.png" for i in (2, 0, 1)]
    assert dataset.key(index[1]) == dataset.key(1) == dataset.key([-2])[0]
    with pytest.raises(IndexError):
        dataset.key([0, 3])


@pytest.mark.parametrize("shuffle", [True, "shards"])
def test_a_batch_can_carry_its_keys(shuffle, folder, tmp_path):
    pack(fl.open(folder), tmp_path / "out", "webdataset", shard_mb=1e-6)
    dataset = fl.open(tmp_path / "out")
    (batch,) = fl.Loader(dataset, fl.transforms.ReportKeys(), 3, shuffle=shuffle)
    assert batch["key"] == dataset.key(batch["index"])


def test_a_skipped_sample_leaves_no_key_behind(folder):
    (folder / "a.png").write_bytes(b"junk")
    (batch,) = fl.Loader(fl.open(folder), fl.transforms.ReportKeys(), 3, on_error="skip")
    assert batch["key"] == [f"{folder}/{name}.png" for name in NAMES[1:]]
