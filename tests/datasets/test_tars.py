import gzip
import io
import os
import pickle
import tarfile

import numpy as np
import pytest

import feedline as fl
from feedline.storage import spans
from tests.support.images import encoded, noise, write_photos
from tests.support.shards import (
    assert_holds,
    columns,
    jpeg,
    mutations,
    stored,
    tar_bytes,
    webdataset_members,
    write,
)
from tests.support.shared import DATA, needs_data

compressions = pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
PNG = encoded(noise(24, 32, 0), "PNG")


def opened(tmp_path, members, **arguments):
    return fl.open(write(tmp_path / "a.tar", tar_bytes(members)), **arguments)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@compressions
def test_brace_patterns_and_folders(tmp_path, compress):
    for i in range(3):
        members = webdataset_members(range(3 * i, 3 * i + 3))
        write(tmp_path / "train" / f"{i:03}.tar", compress(tar_bytes(members)))
    write(tmp_path / "train" / "000.parquet", b"PAR1 of metadata, as img2dataset writes")
    dataset = pickle.loads(pickle.dumps(fl.open(tmp_path / "train" / "{000..002}.tar")))
    assert_holds(dataset, range(9))
    is_read_by_kernels = compress is bytes and spans.READS_FILES
    assert dataset.samples(np.arange(9)).needs_preparing != is_read_by_kernels
    assert dataset.key(3).endswith("001.tar, 0003.jpg at offset 0")
    assert_holds(fl.open(tmp_path, split="train"), range(9))
    with pytest.raises(fl.DataError, match=r"003\.tar does not exist"):
        fl.open(tmp_path / "train" / "{000..003}.tar")
    with pytest.raises(fl.DataError, match="split='train'"):
        fl.open(tmp_path)


def test_an_archive_beside_class_folders_is_not_the_dataset(tmp_path):
    write(tmp_path / "photos.tar", tar_bytes(webdataset_members([0])))
    write_photos(tmp_path, count=6)
    assert len(fl.open(tmp_path)) == 6


def test_tars_as_people_make_them(tmp_path):
    members = {"./README.md": b"hello", "./a/._0.jpg": b"mac", "__MACOSX/1.jpg": b"mac"}
    members |= {"./a/0.JPG": jpeg(0), "./b/0.jpeg": jpeg(1), "./a/0.cls": b"0\n"}
    members |= {"./b/0.cls": b"\xef\xbb\xbf1\r\n", "../../2.png": jpeg(2), "../../2.cls": b" 2"}
    assert_holds(opened(tmp_path, members), range(3))
    assert os.listdir(tmp_path) == ["a.tar"]
    assert opened(tmp_path, members, label=False).labels.tolist() == [-1] * 3


def test_links_stand_for_their_targets(tmp_path):
    with tarfile.open(write(tmp_path / "a.tar", tar_bytes({"0.jpg": jpeg(0)})), "a") as archive:
        links = [
            (tarfile.LNKTYPE, "0.jpg"),
            (tarfile.SYMTYPE, "0.jpg"),
            (tarfile.SYMTYPE, "/x.jpg"),
        ]
        for n, (kind, target) in enumerate(links, 1):
            link = tarfile.TarInfo(f"{n}.jpg")
            link.type, link.linkname = kind, target
            archive.addfile(link)
    samples, errors = stored(fl.open(tmp_path))
    assert [sample.image.data for sample in samples] == [jpeg(0)] * 3
    assert "not in the tar" in errors[0].cause


def test_labels_from_names_json_and_folders(tmp_path):
    members = {"dog/0.jpg": jpeg(0), "dog/0.cls": b"b", "dog/0.json": b'{"y": 7}'}
    members |= {"cat/1.jpg": jpeg(1), "cat/1.cls": b"a", "cat/1.json": b'{"y": 2}'}
    assert opened(tmp_path, members).classes == ["a", "b"]
    assert opened(tmp_path, members, label="json:y").labels.tolist() == [7, 2]
    assert opened(tmp_path, members, label="folder").classes == ["cat", "dog"]
    with pytest.raises(fl.DataError, match=r"dog/0\.jpg.*no 'z'; its keys are \['y'\]"):
        opened(tmp_path, members, label="json:z")


def test_several_images_need_an_argument(tmp_path):
    members = {"0.jpg": jpeg(0), "0.png": PNG}
    with pytest.raises(fl.DataError, match=r"'0' has several images.*image="):
        opened(tmp_path, members)
    assert opened(tmp_path, members, image="webp;png")[0]["image"] == PNG
    sample = opened(tmp_path, members, mask="png")[0]
    assert (sample["image"], sample["mask"]) == (jpeg(0), PNG)


@compressions
def test_fields(tmp_path, compress):
    members = webdataset_members(range(2))
    for n in range(2):
        extra = {"txt": f"é {n}".encode(), "json": b'{"w": %d}' % n, "npy": npy(np.full(3, n))}
        extra |= {"pyd": pickle.dumps(n), "list.npy": npy(np.arange(n))}
        members |= {f"{n:04}.{name}": data for name, data in extra.items()}
    path = write(tmp_path / "a.tar", compress(tar_bytes(members)))
    dataset = fl.open(path, fields=[*extra, "json:w"])
    batch = columns(dataset)
    assert batch["txt"] == ["é 0", "é 1"] and batch["json"] == [{"w": 0}, {"w": 1}]
    assert batch["json:w"].tolist() == [0, 1] and batch["npy"].tolist() == [[0] * 3, [1] * 3]
    assert batch["pyd"][1] == pickle.dumps(1)
    assert isinstance(columns(dataset[[1]])["list.npy"], list)
    assert_holds(dataset, range(2))


def test_arrays_of_objects_are_not_unpickled(tmp_path):
    members = {"0.jpg": jpeg(0), "0.npy": npy(np.array([{}], object))}
    assert "allow_pickle" in stored(opened(tmp_path, members, fields=["npy"]))[1][0].cause


def test_missing_members_name_the_sample_and_those_found(tmp_path):
    members = webdataset_members(range(4))
    del members["0001.cls"], members["0002.jpg"]
    write(tmp_path / "b.tar", tar_bytes({"9.jpg": jpeg(9)}))
    write(tmp_path / "a.tar", tar_bytes(members))
    errors = assert_holds(fl.open(tmp_path), [0, 3], lost=3)
    assert "a.tar, 0001.jpg at offset" in errors[0].key
    assert errors[0].cause == "it has no member .cls; its members are 'jpg'"
    assert errors[1].cause == "it has no image; its members are 'cls'"
    assert "b.tar, 9.jpg" in errors[2].key
    with pytest.raises(fl.DataError, match=r"no member \.txt; its members are 'jpg', 'cls'"):
        fl.open(tmp_path, fields=["txt"])


@compressions
def test_a_cut_shard_counts_as_a_loss(tmp_path, compress):
    data = tar_bytes(webdataset_members(range(4)))
    start = data.index(b"0003.jpg")
    cut = data[: start + 600] if compress is bytes else compress(data)[:-200]
    (error,) = assert_holds(fl.open(write(tmp_path / "a.tar", cut)), range(3), lost=1)
    assert f"a.tar, 0003.jpg at offset {start}" in error.key and "cut short" in error.cause


def test_reading_goes_on_after_a_damaged_header(tmp_path):
    data = tar_bytes({f"{n}.jpg": jpeg(n) for n in range(3)})
    samples, (error,) = stored(fl.open(write(tmp_path / "a.tar", data.replace(b"1.jpg", b"7.jpg"))))
    assert [sample.image.data for sample in samples] == [jpeg(0), jpeg(2)]
    assert f"offset {data.index(b'1.jpg')}" in error.key and "damaged" in error.cause


def test_no_sample_of_a_damaged_gzip_stream_is_trusted(tmp_path):
    data = bytearray(gzip.compress(tar_bytes(webdataset_members(range(300))), compresslevel=0))
    data[800] ^= 1
    write(tmp_path / "a.tar", bytes(data))
    write(tmp_path / "b.tar", tar_bytes(webdataset_members([1])))
    samples, errors = stored(fl.open(tmp_path))
    assert len(samples) == 1 and all("damaged" in error.cause for error in errors)


def test_a_rewritten_shard_is_noticed(tmp_path):
    old = opened(tmp_path, webdataset_members([0]))
    assert_holds(opened(tmp_path, webdataset_members([1])), [1])
    assert "changed since" in assert_holds(old, [], lost=1)[0].cause


@compressions
def test_damaged_shards_open_or_are_refused(tmp_path, compress):
    members = {f"{n}.{e}": v for n in "ab" for e, v in [("jpg", b"\xff\xd8\xff"), ("cls", b"1")]}
    outcomes = set()
    for data in mutations(compress(tar_bytes(members)[:4608]), 150):
        path = write(tmp_path / "a.tar", data)
        try:
            outcomes.add(len(stored(fl.open(path, cache=False))[0]))
        except fl.DataError as error:
            assert "a.tar" in str(error)
            outcomes.add(0)
    assert len(outcomes) > 1 and outcomes <= {0, 1, 2}


@needs_data
@pytest.mark.parametrize(("name", "count"), [("sample.tgz", 90), ("image1.tar", 4), ("0.tar", 7)])
def test_real_files(name, count):
    path = DATA / "webdataset" / name
    with tarfile.open(path) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    samples, errors = stored(fl.open(path))
    assert len(samples) == count and not errors
    for sample in samples:
        member = sample.name.partition("/")[2]
        assert sample.image.data == files[member]
        assert sample.columns["label"] == int(files.get(member[:-3] + "cls", -1))


def test_a_field_that_no_sample_has_is_named(tmp_path):
    with pytest.raises(fl.FeedlineError, match=r"no member \.caption; its members are 'jpg'"):
        next(
            iter(fl.Loader(opened(tmp_path, webdataset_members(range(3)), fields="caption"), [], 1))
        )
