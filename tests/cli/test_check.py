import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run
from tests.support.images import encoded, photo, write_photos

HOSTILE = "<img src=x onerror=\"document.body.innerText=''\">\x1b[2J\u202e"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    paths, exif = write_photos(root / "train", count=9), Image.Exif()
    exif[274] = 6
    paths[0].write_bytes(paths[0].read_bytes()[:900])
    paths[1].write_bytes(encoded(photo(50, 60), "PNG"))
    paths[2].write_bytes(encoded(photo(51, 60), exif=exif))
    shutil.copy(paths[3], paths[8])
    (root / "train" / HOSTILE).mkdir()
    (root / "train" / HOSTILE / f"{HOSTILE}.bmp").write_bytes(encoded(photo(52, 60), "BMP"))
    for name in ("class0", "class2"):
        (root / "val" / name).mkdir(parents=True)
    shutil.copy(paths[7], root / "val" / "class2" / "seen.jpg")
    (root / "val" / "class0" / "new.jpg").write_bytes(encoded(photo(53, 60)))
    return root, [str(path) for path in paths]


def keys(items):
    return [item["keys"] for item in items]


def test_every_kind_of_finding(data):
    root, paths = data
    outcome = run("check", root / "train", root / "val", "--json")
    found, (train, val) = outcome.json, outcome.json["splits"]
    assert outcome.exit_code == 1 and (train["samples"], train["loaded"]) == (10, 9)
    assert keys(train["damaged"]) == [[paths[0]]]
    assert train["misnamed"] == [{"keys": [paths[1]], "remark": "it is PNG"}]
    assert keys(train["rotated"]) == [[paths[2]]]
    assert keys(train["duplicates"]) == [[paths[3], paths[8]]]
    assert "2 different classes" in train["duplicates"][0]["remark"]
    assert keys(train["untuned"]) == [[f"{root}/train/{HOSTILE}/{HOSTILE}.bmp"]]
    assert train["formats"] == {"JPEG": 7, "PNG": 1, "BMP": 1}
    assert [row["samples"] for row in train["classes"]] == [1, 2, 3, 3]
    assert train["sizes"]["height"]["least"] == 50 and val["sizes"]["width"]["least"] == 60
    assert keys(found["leaks"]) == [[paths[7], f"{root}/val/class2/seen.jpg"]]
    lone = [item["remark"] for item in found["differing_classes"]]
    assert len(lone) == 2 and "'class1' is only in" in lone[1]
    by_name = run("check", root, "val", "--split", "train", "--json").json
    assert by_name["leaks"] == found["leaks"]


@pytest.mark.parametrize("name", ["val-1", "class0"])
def test_the_second_split_is_a_name_before_it_is_a_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    first, second = write_photos(tmp_path, count=2)
    (tmp_path / "a.csv").write_text(f"file,split\n{first},train\n{second},{name}\n")
    outcome = run("check", "a.csv", name, "--split", "train", "--json")
    assert outcome.exit_code == 0 and outcome.json["splits"][1]["name"] == f"a.csv ({name})"
    assert run("check", "a.csv", "class1", "--split", "train").exit_code == 0


def test_exit_codes(tmp_path):
    paths = write_photos(tmp_path, count=4)
    assert run("check", tmp_path, "--strict").exit_code == 0
    shutil.copy(paths[0], paths[1])
    assert [run("check", tmp_path, *flag).exit_code for flag in ([], ["--strict"])] == [0, 1]


def test_names_cannot_steer_the_terminal(data, tmp_path):
    (tmp_path / HOSTILE).mkdir()
    (tmp_path / HOSTILE / os.fsdecode(b"\xff\x1b.jpg")).write_bytes(b"junk")
    outcomes = [run(command, data[0] / "train") for command in ("check", "stats")]
    outcomes += [run(command, tmp_path) for command in ("check", "stats", "index")]
    outcomes.append(run("check", tmp_path / HOSTILE / "absent"))
    for outcome in outcomes:
        assert outcome.exit_code and r"\x1b[2J\u202e" in outcome.output
        assert outcome.output.replace("\n", "").isprintable()


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(data, tmp_path):
    page, picture = tmp_path / "report.html", tmp_path / "page.png"
    run("check", data[0] / "train", data[0] / "val", "-o", page)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=1100,2000"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={picture}", page.as_uri()]
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), *places]
    document = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "<body><h1>Feedline check</h1>" in document
    assert "Images that are in both splits: 1" in document
    assert "<figcaption>&lt;img src=x onerror=" in document
    addresses = re.findall(r'<img src="([^"]{0,15})', document)
    assert len(addresses) > 12 and set(addresses) == {"data:image/jpeg"}
    pixels = np.asarray(Image.open(picture).convert("RGB"))
    assert (pixels == (0x3B, 0x7D, 0xD8)).all(axis=2).sum() > 3000  # the charts' bars
    assert len(np.unique(pixels.astype(int) @ [65536, 256, 1])) > 20_000  # the thumbnails
