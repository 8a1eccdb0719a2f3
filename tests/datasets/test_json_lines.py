import json

import numpy as np
import pytest

import feedline as fl
from tests.support.listings import make_files, read_labels, read_names
from tests.support.shards import columns

ROWS = [
    {"file_name": "a/1.jpg", "label": "dog", "note": "one\ntwo é", "age": 3, "box": {"x": [1]}},
    {"label": "cat", "file_name": "b 2.png", "age": None, "box": {"x": []}, "late": 5},
]


@pytest.fixture
def opened(tmp_path):
    def open_text(text, codec="utf-8", **arguments):
        (tmp_path / "rows.jsonl").write_bytes(text.encode(codec))
        return fl.open(tmp_path / "rows.jsonl", **arguments)

    make_files(tmp_path, [row["file_name"] for row in ROWS])
    return open_text


def as_lines(rows, gap="\n"):
    return gap.join(json.dumps(row, ensure_ascii=False) for row in rows)


@pytest.mark.parametrize(("gap", "codec"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig")])
def test_keys_are_columns(opened, gap, codec):
    dataset = opened(as_lines(ROWS, gap), codec, fields=["note", "age", "box", "late"])
    assert (read_names(dataset), read_labels(dataset)) == (["a/1.jpg", "b 2.png"], [1, 0])
    found = columns(dataset)
    assert (found["note"], found["box"]) == (["one\ntwo é", ""], [{"x": [1]}, {"x": []}])
    np.testing.assert_array_equal([found["age"], found["late"]], [[3, np.nan], [np.nan, 5]])


@pytest.mark.parametrize(
    ("text", "codec", "message"),
    [
        (as_lines(ROWS) + '\n\n{"file_name": "a', "utf-8", "line 4: it is not one JSON object"),
        (json.dumps(ROWS), "utf-8", "line 1: it is not one JSON object"),
        (as_lines([*ROWS, {"file_name": "c.jpg"}], "\n\n"), "utf-8", r"line 5: .*c\.jpg"),
        (as_lines(ROWS), "utf-16", "line 1: .*encoding="),
        (as_lines(ROWS), "cp1252", "line 1: .*encoding="),
        ("\n", "utf-8", "is empty"),
    ],
)
def test_errors_name_the_line(opened, text, codec, message):
    with pytest.raises(fl.DataError, match=r"rows\.jsonl.*" + message):
        opened(text, codec, fields=["note"])
