import re
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.support.listings import make_files, read_labels, read_names
from tests.support.shared import DATA, needs_data

NAMES = ["b/café 1.jpg", "a.JPEG", "b/x,y.png"]
A, B, C = NAMES
IDS = ["p.jpg", "q.png", "r.jpg"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    others = ["m/0.png", "m/1 1.png", "two.jpg", "two.png"]
    return make_files(tmp_path_factory.mktemp("lists"), NAMES + IDS + others)


@pytest.fixture(scope="module")
def opened(root):
    def open_text(text, **arguments):
        (root / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return fl.open(root / "list.txt", **arguments)

    return open_text


def labelled(*cells):
    return "image,label\n" + "".join(f'{IDS[i % 3]},"{cell}"\n' for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{A}{gap}7\n{B}{gap}0\n{C}{gap}12\n" for gap in [" ", "\t", ",", ";", "    ", " , "]),
        f"\ufeff{A} 7\r\n\r\n  {B} 0  \r\n{C} 12",
        f"{A} 7\r{B} 0\r{C} 12\r",
        f"{A}\t7\n{B} 0\n{C},12,\n,,\n",
        f'"{A}","7"\n"{B}","0"\n"{C}","12"\n',
        f"{A} 7\n./{B} 0\n{C} 12\n".replace("/", "\\"),
        f"/{A} 7\n/{B} 0\n/{C} 12\n",
        unicodedata.normalize("NFD", f"{A} 7\n{B} 0\n{C} 12\n"),
        f"Validation images, 2024\n\n{A} 7\n# a note\n{B} 0\n{C} 12\n",
        f"# path label\n{A} 7\n{B} 0\n{C} 12\n",
        f'My set,\n,\nfile,grade\n{A},7\n{B},0\n"{C}",12\n',
        f"sep=;\nLabel;Notes;File Name\n7;fine;{A}\n0;;{B}\n12;a, b;{C}\n",
        f',image,label\n0,{A},7\n1,{B},0\n2,"{C}",12\n',
        f'path\tnote\tlabel\n{A}\t"so" it is\t7\n{B}\t"open\t0\n{C}\t"a\tb"\t12\n',
        'id,label\nb/café 1,7\na,0\n"b/x,y",12\n',
    ],
)
def test_lists_as_people_save_them(opened, text):
    dataset = opened(text)
    assert (read_names(dataset), read_labels(dataset)) == (NAMES, [7, 0, 12])
    assert dataset.num_classes == len(dataset.classes) == 13


@pytest.mark.parametrize("title", ["", "Test images\n", "filename\n"])
def test_paths_alone(opened, title):
    dataset = opened(title + "\n".join(NAMES))
    assert (read_names(dataset), read_labels(dataset)) == (NAMES, [-1] * 3)


@pytest.mark.parametrize("gap", ["    ", " ", "\t", ","])
def test_pairs(opened, gap):
    dataset = opened(f"{A}{gap}m/1 1.png\n{B}{gap}m/0.png")
    assert (read_names(dataset), read_names(dataset, "mask")) == ([A, B], ["m/1 1.png", "m/0.png"])


@pytest.mark.parametrize(("text", "column"), [("p.jpg m/0.png 7", 2), ("7\tp.jpg\tm/0.png", 0)])
def test_a_third_column_beside_a_pair_is_a_label_only_on_request(opened, text, column):
    for label, expected in (column, [7]), (False, [-1]):
        dataset = opened(text, label=label)
        assert (read_names(dataset, "mask"), read_labels(dataset)) == (["m/0.png"], expected)


def test_columns_by_number_and_other_encodings(opened):
    dataset = opened(f"0\t5\t{A}\n1\t3\t{B}\n".encode("utf-16"), label=1, encoding="utf-16")
    assert (read_names(dataset), read_labels(dataset)) == ([A, B], [5, 3])


def test_absolute_paths_give_the_same_dataset(opened, root, tmp_path):
    (tmp_path / "far.txt").write_text("".join(f"{root / name} 1\n" for name in NAMES))
    near = opened("".join(f"{name} 1\n" for name in NAMES))
    assert fl.open(tmp_path / "far.txt").fingerprint == near.fingerprint
    assert fl.open([(root / name, 1) for name in NAMES]).fingerprint == near.fingerprint
    assert fl.open(NAMES, root=root, label=np.ones(3, int)).fingerprint == near.fingerprint


@pytest.mark.parametrize(
    ("cells", "arguments", "labels", "classes"),
    [
        (["dog", "big cat", "big\xa0cat "], {}, [1, 0, 0], ["big cat", "dog"]),
        (["dog", "cat"], {"classes": ["dog", "ox", "cat"]}, [0, 2], ["dog", "ox", "cat"]),
        ([2, -1], {"classes": ["x", "y", "z"]}, [2, -1], ["x", "y", "z"]),
        (["1.0", "0.0"], {"classes": ["x", "y"]}, [1, 0], ["x", "y"]),
        (["2.0", "-1.0", "0"], {}, [2, -1, 0], ["0", "1", "2"]),
        (["2.0", "1.0"], {"label_kind": "float"}, [2, 1], []),
        (["2.0", "-3.0"], {}, [2, -3], []),
        ([10, 9], {"label_kind": "name"}, [0, 1], ["10", "9"]),
        ([0.5, 2, "1e1"], {}, [0.5, 2, 10], []),
        (["0,5", "2"], {"label_kind": "float"}, [0.5, 2], []),
        (["0 1 1", "1 0 5"], {}, [[0, 1, 1], [1, 0, 5]], []),
        (["[0.5, 1]", "[2, 3]"], {}, [[0.5, 1], [2, 3]], []),
        (["0 2", "1", ""], {}, [[1, 0, 1], [0, 1, 0], [0, 0, 0]], ["0", "1", "2"]),
        (["b c|a", "a"], {}, [[1, 1], [1, 0]], ["a", "b c"]),
        (["['b', 'a']", "['b']"], {"classes": ["b", "a"]}, [[1, 1], [1, 0]], ["b", "a"]),
        (["b a", "b"], {"label_kind": "set"}, [[1, 1], [0, 1]], ["a", "b"]),
        (["n02 1", "n01"], {"label_kind": "name"}, [1, 0], ["n01", "n02 1"]),
        (["n00000002 1 2 3 4", "n00000001 1 2 3 4"], {}, [1, 0], ["n00000001", "n00000002"]),
    ],
)
def test_kinds_of_label(opened, cells, arguments, labels, classes):
    for _ in "built", "cached":
        dataset = opened(labelled(*cells), **arguments)
        assert read_labels(dataset) == dataset.labels.tolist() == labels
        assert dataset.classes == classes
        assert dataset.labels.dtype in (np.int64, np.float32)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("p.jpg 1\n\ngone.jpg 2", {}, r"line 3: .*gone\.jpg' does not exist.*root="),
        ("p.jgp 1\nq.png 2", {}, r"line 1: .*p\.jgp' does not exist"),
        ("gone,cat\nq.png,cat", {}, r"line 1: .*gone' does not exist"),
        ("gone 1\nq 2", {}, r"line 1: .*gone' does not exist"),
        ("p.jpg m/0.png\nq.png m/9.png", {}, r"line 2: .*9\.png' does not exist"),
        ("p.jpg m/0.png\nq.png", {}, "line 2: the file name '' is empty"),
        ("p.jpg m/0.png 0.5", {}, "which column is the label.*label=False"),
        ("17\tp.jpg\tm/0.png", {}, "which column is the label.*label=False"),
        ("masks/0.png p.jpg", {}, "each mask before its image"),
        ("id,label\ntwo,1", {}, "line 2: 'two' could be any of 'two.jpg', 'two.png'"),
        ("p.jpg 1\nq.png", {}, "line 2: the label '' is missing"),
        ("image\tlabel\np.jpg\t\nq.png\t", {}, "line 2: the label '' is missing"),
        ("p.jpg\n" * 300 + "q.png 1", {}, "line 301: it has more"),
        (
            "p.jpg 1\nq.png 2",
            {"classes": ["a", "b"]},
            "line 2: the label '2' is outside the 0 to 1",
        ),
        ("p.jpg 1\nq.png -2", {}, "line 2: the label '-2' is negative"),
        ("p.jpg a\nq.png c", {"classes": ["a", "b"]}, "line 2: the label 'c' is not in classes="),
        ("p.jpg 1\nq.png 2\nr.jpg 3x", {}, "line 3: the label '3x' is not a number"),
        ("p.jpg 1 train\nq.png 2 val", {}, "line 1: .*label=1"),
        ("p.jpg,cat,train", {}, "line 1: .*label=1"),
        (labelled("cat", "Cat", "cat"), {}, "line 3: the label 'Cat' is nearly 'cat'"),
        (labelled("a b", "a", "b"), {}, "line 2: .*one name or several"),
        (labelled("2", "0,5"), {}, "line 3: .*decimal comma"),
        (labelled("2.5", "1,000.5"), {}, "line 3: .*thousands mark"),
        (labelled("1 2.5", "1.5"), {}, "line 3: .*like the others"),
        (labelled("1", "N/A"), {}, "line 3: .*is missing"),
        ("image,label\np.jpg,1\nq.png,2,3", {}, "line 3: it has 3 cells"),
        ('image,label\np.jpg,"a\nq.png,b\n', {}, "line 2: its quotes do not pair up"),
        ("image,age,height_cm\np.jpg,1,2", {}, "which column is the label.*'age', 'height_cm'"),
        ("image,label\np.jpg,1", {"fields": ["text"]}, "no column 'text'.*'image', 'label'"),
        ("Bild,Klasse\np,a", {}, "line 1: .*Bild.*header=True"),
        ("id,label\ngone,bird\nq.png,cat", {}, "line 2: .*gone' does not exist"),
        ("gone,bird\nq.png,cat", {"header": False}, "line 1: .*gone' does not exist"),
        ("image,label\n", {}, "no rows"),
        ("\n\n", {}, "is empty"),
        ("p.jpg 1".encode("utf-16"), {}, "line 1: this is not utf-8 text.*encoding="),
        ("p.jpg crème".encode("cp1252"), {}, "line 1: .*not UTF-8.*encoding="),
        (f"{A} 1".encode("cp1252"), {}, "line 1: .*not UTF-8.*encoding="),
        pytest.param("p.jpg 1\n" + "x" * 200_000, {}, "line 2: it is longer than", id="long"),
    ],
)
def test_errors_name_the_line_and_the_cause(opened, text, arguments, message):
    with pytest.raises(fl.DataError, match=r"list\.txt.*" + message):
        opened(text, **arguments)


@pytest.mark.parametrize(
    ("text", "arguments", "classes"),
    [
        ("label,id\n#,p\nb,q", {}, ["#", "b"]),
        ('label,id\n"# 1 dad",p\n# a note, with a comma\n"# so, too",\nb,q', {}, ["# 1 dad", "b"]),
        ("label\tid\n# 1 dad\tp\nb\tq", {}, ["# 1 dad", "b"]),
        ("label id\n# p\nb q", {}, ["#", "b"]),
        ("p,bird\nq.png,cat", {}, ["bird", "cat"]),
        ("p bird\nq.png cat", {}, ["bird", "cat"]),
        ("bird;p\ncat;q.png", {}, ["bird", "cat"]),
        ("My set\nid,grade\np,bird\nq.png,cat", {}, ["bird", "cat"]),
        ("image,label\n,(kind)\np.jpg,a\nq.png,b", {}, ["a", "b"]),
        ("p,photo\nq,sketch", {}, ["photo", "sketch"]),
        ("p,drawing\nq,photo", {}, ["drawing", "photo"]),
        ("Bild,Klasse\np.jpg,a\nq.png,b", {}, ["a", "b"]),
        ("Bild,Klasse\np,a\nq,b", {"header": True, "image": 0}, ["a", "b"]),
        ("r,x\np.jpg,a\nq.png,b", {"header": True}, ["a", "b"]),
        ("p:a, b\nq:c, d", {"separator": ":", "label_kind": "name"}, ["a, b", "c, d"]),
        ("p a,b\nq c,d", {"separator": " ", "label_kind": "name"}, ["a,b", "c,d"]),
    ],
)
def test_no_sample_passes_for_a_comment_or_a_header(opened, text, arguments, classes):
    dataset = opened(text, **arguments)
    assert (read_names(dataset), read_labels(dataset)) == (IDS[:2], [0, 1])
    assert dataset.classes == classes


def test_a_row_that_may_be_a_header_is_asked_about(tmp_path):
    table = make_files(tmp_path, ["key.jpg", "lock.jpg"]) / "ids.csv"
    table.write_text("key,brass\nlock,steel")
    with pytest.raises(fl.DataError, match=r"line 1: .*header=True or header=False"):
        fl.open(table)
    assert [len(fl.open(table, header=header)) for header in (False, True)] == [2, 1]


@pytest.mark.parametrize("gap", [",", ";", "\t"])
@pytest.mark.parametrize("ending", ["", ".jpg"])
@pytest.mark.parametrize("caption", ["one\ntwo", 'a\n\n# b\nid\n"c"\nd, e; f\ng', "see r.jpg\n."])
def test_captions_of_several_lines(opened, gap, ending, caption):
    quoted = '"' + caption.replace('"', '""') + '"'
    rows = [["caption", "filename"], [quoted, f"p{ending}"], ["three", f"r{ending}"]]
    for order in 1, -1:
        dataset = opened("\n".join(gap.join(row[::order]) for row in rows), fields=["caption"])
        assert [sample["caption"] for sample in dataset] == [caption, "three"]
        assert read_names(dataset) == ["p.jpg", "r.jpg"]


@pytest.mark.parametrize("names", ["Bald Smiling Young", "Bald Smiling", "Smiling"])
def test_a_header_without_a_name_for_the_images(opened, names):
    rows = [
        [file, *(("-1", " 1")[(name == "Smiling") ^ i] for name in names.split())]
        for i, file in enumerate(IDS[:2])
    ]
    text = f"2\r\n{names} \r\n" + "".join(" ".join(row) + "\r\n" for row in rows)
    dataset = opened(text, label="Smiling")
    assert (read_names(dataset), read_labels(dataset)) == (IDS[:2], [1, -1])


@pytest.mark.parametrize("good", ["cat", "3"])
def test_a_spreadsheets_errors_are_all_listed(opened, good):
    with pytest.raises(fl.DataError, match=r"line 3: .*#REF!.*line 4 \('#VALUE!'\), line 6 .*#DIV"):
        opened(labelled(good, "#REF!", "#VALUE!", good, "#DIV/0!"))


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#N/A", "#DIV/0!", "None"])
def test_a_missing_number_is_nan(opened, gap):
    dataset = opened(f"image,age\np.jpg,{gap}\nq.png,3", fields=["age"])
    np.testing.assert_array_equal([sample["age"] for sample in dataset], [np.nan, 3])


def test_categories_number_the_classes(root):
    pandas = pytest.importorskip("pandas")
    label = pandas.Categorical(["low", "high", "mid"], ["low", "mid", "high"])
    frame = pandas.DataFrame({"image": IDS, "label": label, "age": [1, None, 3]})
    first, second = (fl.open(part, root=root, fields=["age"]) for part in (frame[:2], frame[2:]))
    assert first.classes == second.classes == ["low", "mid", "high"]
    assert read_labels(first + second) == read_labels(fl.open(IDS, root, label=label)) == [0, 2, 1]
    assert np.isnan(first[1]["age"])
    assert read_labels(fl.open(frame, root, classes=["high", "low", "mid"])) == [1, 0, 2]


def test_unchecked_files_fail_when_read(opened):
    dataset = opened("p.jpg 1\ngone.jpg 2", check=False)
    with pytest.raises(fl.SampleError, match=r"gone\.jpg"):
        dataset[1]


TABLE = """split,image,label,caption,size,code
train,p.jpg,dog,"Two
lines, ""quoted"" too",1,007
val,q.png,ox,é,2,1
TRAIN,r.jpg,cat,,3,2
test,gone.jpg,,,4,3
"""


def test_fields_and_splits(opened):
    for _ in "built", "cached":
        train = opened(TABLE, split="train", fields={"caption": None, "size": float, "code": None})
        (samples := train.samples(np.arange(2))).prepare(0, 2)
        columns = samples.columns(np.array([1, 0]))
        assert columns["caption"] == ["", 'Two\nlines, "quoted" too']
        assert (columns["size"].dtype, columns["size"].tolist()) == (np.float64, [3, 1])
        assert columns["code"] == ["2", "007"]
    val = opened(TABLE, split="val")
    assert (val.classes, read_labels(val), read_labels(train)) == (train.classes, [2], [1, 0])
    assert read_labels(opened(TABLE, split="val", label=["size", "code"])) == [[2, 1]]
    with pytest.raises(fl.ConfigError, match="root= is the path of a folder"):
        opened(TABLE, root=3)
    with pytest.raises(fl.DataError, match="'test', 'train', 'val'"):
        opened(TABLE, split="dev")
    with pytest.raises(fl.DataError, match=r"q\.png: the function for its field 'caption'"):
        opened(TABLE, split="val", fields={"caption": int})[0]


@pytest.mark.parametrize("value", [3, 0, 1.5, b"x", [[3]]])
@pytest.mark.parametrize("name", ["root", "fields", "cache", "storage_options", "encoding"])
def test_an_argument_of_the_wrong_type_is_named(opened, name, value):
    with pytest.raises(fl.ConfigError, match=f"^{name}=.* not "):
        opened(TABLE, **{name: value})


def test_values_in_place_of_names_are_refused(opened):
    with pytest.raises(fl.ConfigError, match="names or numbers of columns"):
        opened(TABLE, label=np.arange(4))
    with pytest.raises(fl.ConfigError, match="must number its names"):
        opened(TABLE, classes={"cat": [0]})


def test_a_cached_list_is_never_stale(tmp_path):
    table = make_files(tmp_path, ["a.jpg"]) / "ids.csv"
    for label in 1, 2:
        table.write_text(f"id,label\na,{label}")
        assert read_labels(fl.open(table)) == [label]
    (tmp_path / "a.jpg").rename(tmp_path / "a.png")
    assert fl.open(table).key(0).endswith("a.png")


def test_data_frames(root):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "id": ["r", "p", "q"],
            "label": ["b", "a", None],
            "tags": [[0], [0, 2], []],
            "n": [1, 2, 3],
        },
        index=[5, 3, 9],
    )
    dataset = fl.open(frame[:2], root=root, fields=["n"])
    assert (read_names(dataset), read_labels(dataset)) == (["r.jpg", "p.jpg"], [1, 0])
    assert dataset[1]["n"] == 2
    sets = fl.open(frame.set_index("id"), root=root, label="tags")
    assert read_labels(sets) == [[1, 0, 0], [1, 0, 1], [0, 0, 0]]
    with pytest.raises(fl.DataError, match="row 2: the label None is missing"):
        fl.open(frame, root=root)


def test_lists_in_memory(root):
    dataset = fl.open([root / name for name in IDS], label=["b", "a", "b"])
    assert (dataset.classes, read_labels(dataset)) == (["a", "b"], [1, 0, 1])
    assert read_names(fl.open([("p.jpg", "m/0.png")], root=root), "mask") == ["m/0.png"]
    with pytest.raises(fl.DataError, match="3 of 'image', 2 of 'label'"):
        fl.open(IDS, root=root, label=[1, 2])
    with pytest.raises(fl.DataError, match=r"row 1: .*gone\.jpg' does not exist"):
        fl.open(["p.jpg", "gone.jpg"], root=root)


PIECES = [*IDS, "p", "m/0.png", *" \t,;|\"'\n\r\\#[]-.\0é", "1", "2.5", "1e999", "9" * 20, "nan"]
PIECES += ["image", "label", "id", "mask", "a", "\n", "\n", ",", "/", "0"]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["", "image,label\np.jpg,", "p.jpg 1\nq.png ", "id\tlabel\tx\n"]),
    st.lists(st.sampled_from(PIECES), max_size=20),
    st.sampled_from([None, "set", "float", "integer", "name"]),
)
def test_any_text_opens_or_is_refused_in_words(opened, start, pieces, kind):
    with suppress(fl.FeedlineError):
        dataset = opened(start + "".join(pieces), label_kind=kind, cache=False)
        assert len(dataset.labels) == len(dataset) > 0


@needs_data
@pytest.mark.parametrize(
    ("name", "count", "first_label"),
    [
        ("caffe_val.txt", 50, "65"),
        ("LOC_val_solution.csv", 49, "n03995372"),
        ("raccoon_train_labels.csv", 49, "raccoon"),
        ("tfrecorder_data.csv", 6, "cat"),
        *((f"cityscapes_{kind}", 50, None) for kind in ("comma.txt", "space.txt", "tab.lst")),
        ("ade20k_space.txt", 50, None),
    ],
)
def test_real_lists(tmp_path, name, count, first_label):
    text = (DATA / "lists" / name).read_text()
    files = re.findall(r"[\w/-]+\.(?:jpg|png|JPEG)", text)
    files = files or [f"{stem}.JPEG" for stem in re.findall(r"ILSVRC\w+", text)]
    dataset = fl.open(DATA / "lists" / name, root=make_files(tmp_path, files))
    assert len(dataset) == count
    if first_label:
        assert (read_names(dataset), dataset.classes[dataset.labels[0]]) == (files, first_label)
    else:
        assert (read_names(dataset), read_names(dataset, "mask")) == (files[::2], files[1::2])


def test_a_dataset_must_have_images(opened):
    with pytest.raises(fl.ConfigError, match=r"^image="):
        opened(TABLE, image=False)
