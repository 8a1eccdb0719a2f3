"""Long lists are divided in blocks and checked by a kernel, which must only save time."""

import io
from random import Random

import numpy as np
import pytest

import feedline as fl
from feedline.errors import DataError
from feedline.formats.lists import read_table
from feedline.formats.text import MAX_LINE, as_text
from tests.support.listings import make_files, read_names

FORMS = [
    ("", "a/{0}.jpg {1}"),
    ("", "./é.{0}.JPEG\tcat-{1}"),
    ("", "{0}.png"),
    ("", "{0}.jpg,m/{0}.png"),
    ("", "{0}.jpg {0}.png {1}"),
    ("image,label,note\n", "{0}.jpg, {1} ,"),
    ("id;file;label\n", "{0};a b {0}.jpg;{1},5"),
    ("path\ttext\n", "{0}.jpg\tit's {1}"),
    ("path\n", "{0}.jpg"),
    ('"path","label","note"\n', '"{0}.jpg",{1},""'),
    ("path\ttext\n", '"{0}.jpg"\t" a, {1}"'),
]
ODD_LINES = [
    "",
    " ",
    ",,",
    '"",""',
    '"# note"',
    "# note",
    "#1.jpg 2",
    "1.jpg",
    "1.jpg 2 3",
    "1.jpg 2.png",
    "x" * MAX_LINE,
]
ODD_TEXTS = [*' \t,;|"\n\r\0\ufeff\xa0\x1c#./', '"a\nb"', ".jpg"]
LONG = 120_000


def random_list(random):
    header, form = random.choice(FORMS)
    lines = [form.format(n, n % 7) for n in range(300)]
    for _ in range(random.randrange(4)):
        row = random.randrange(205, len(lines))
        at = random.choice([0, len(lines[row]), random.randrange(len(lines[row]) + 1)])
        changed = lines[row][:at] + random.choice(ODD_TEXTS) + lines[row][at:]
        lines[row] = random.choice([changed, changed, random.choice(ODD_LINES)])
    return header + "\n".join(lines) + random.choice(["", "\n"])


def blocks_until_error(data, encoding, size, quickly):
    found = []
    try:
        table = read_table(as_text(io.BytesIO(data), encoding), "list")
        for block in (table if quickly else table._replace(plain=None)).blocks(size):
            found.append((block.numbers, [list(column) for column in block.columns]))
    except DataError as error:
        return found, str(error)
    return found, None


def test_plain_lines_give_the_cells_and_errors_of_any_others():
    quick_blocks = 0
    for seed in range(400):
        random = Random(seed)
        encoding, size = random.choice(["utf-8", "utf-16"]), random.choice([3, 10])
        data = random_list(random).encode(encoding)[: random.choice([None, None, -1])]
        quick, error = blocks_until_error(data, encoding, size, True)
        as_lists = [(list(numbers), columns) for numbers, columns in quick]
        assert (as_lists, error) == blocks_until_error(data, encoding, size, False), seed
        quick_blocks += sum(isinstance(numbers, range) for numbers, _ in quick)
    assert quick_blocks > 4000


@pytest.fixture
def open_long(tmp_path):
    """Opens a list that goes on with these lines once it is long enough for the kernel."""
    make_files(tmp_path, ["a.jpg", "é.jpg", "folder.jpg/b.jpg"])

    def opened(*lines):
        rows = [f"a.jpg {n % 5}" for n in range(LONG)] + list(lines)
        (tmp_path / "list.txt").write_text("\n".join(rows) + "\n", "utf-8")
        return fl.open(tmp_path / "list.txt", cache=False)

    return opened


def test_a_long_list_keeps_its_labels_and_finds_names_without_extensions(open_long):
    dataset = open_long("é.jpg 9", "folder.jpg/b 8")
    assert dataset.labels.tolist() == [n % 5 for n in range(LONG)] + [9, 8]
    assert read_names(dataset[LONG - 1 :]) == ["a.jpg", "é.jpg", "folder.jpg/b.jpg"]


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("start", ["./", "{}/lists/", "{}/lists/./", "{}/images/", "../images/"])
def test_a_long_list_gives_the_keys_of_one_whose_names_need_tidying(tmp_path, start, check):
    make_files(tmp_path, [f"{top}/{n}/a.jpg" for top in ("lists", "images") for n in "xyz"])
    path, found = tmp_path / "lists/list.csv", []
    for mark, count in (("\\", 3), ("/", 3), ("/", LONG)):
        rows = [f"{start.format(tmp_path)}{n}{mark}a.jpg,1\n" for n in "xyz"] * (count // 3)
        path.write_text("image,label\n" + "".join(rows))
        last = fl.open(path, cache=False, check=check)[-3:]
        found.append((read_names(last), last.source.relative_keys(np.arange(3))))
    top = "images" if "images" in start else "lists"
    assert found[0][0] == [f"{top}/{n}/a.jpg" for n in "xyz"]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("name", ["absent.jpg", "folder.jpg"])
def test_a_long_list_reports_its_first_fault(open_long, name):
    with pytest.raises(DataError, match=f"line {LONG + 1}: .*{name}' does not exist"):
        open_long(f"{name} 1", *["a.jpg 1"] * 5000, "a.jpg, two, cells")


@pytest.mark.parametrize("count", [1, LONG])
def test_a_name_loses_its_outer_spaces_in_a_table_of_any_length(tmp_path, count):
    pandas = pytest.importorskip("pandas")
    make_files(tmp_path, ["a.jpg", " a.jpg"])
    dataset = fl.open(pandas.DataFrame({"image": [" a.jpg"] * count}), root=tmp_path)
    assert read_names(dataset[-1:]) == ["a.jpg"]
