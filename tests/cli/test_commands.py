import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image

from feedline.cli.writing import SIGNATURE
from tests.support.commands import refusal, run
from tests.support.images import write_photos

COMMANDS = ["bench", "preview", "check", "stats", "index", "pack"]


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return write_photos(tmp_path / "data", count=6)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_opens_alike(paths, tmp_path, command):
    rows = [f"{path.parent.name}/{path.name};caf\xe9;{i % 2}" for i, path in enumerate(paths)]
    (tmp_path / "list.csv").write_text("\n".join(["file;place;other", *rows]), "latin-1")
    given = [command, "list.csv", "--root", "data", "--label", "place", "--json"]
    given += {"pack": ["shards"], "bench": ["--seconds", "0", "--batch-size", "4"]}.get(command, [])
    assert "--option encoding=cp1252" in refusal(*given)
    outcome = run(*given, "--option", "encoding=latin-1", "--classes", "inn,caf\xe9")
    assert outcome.exit_code == 0 and outcome.json
    if command == "stats":
        assert [row["samples"] for row in outcome.json["classes"]] == [0, 6]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("check absent", "absent"),
        ("check", "Missing argument"),
        ("stats data --colour", "No such option"),
        ("stats data --channels 2", "--channels must be"),
        ("stats data --option source", "NAME=VALUE"),
        ("stats data -o mean.txt", ".npy"),
        ("preview data -o absent/sheet.png", "no folder"),
        ("preview data --recipe imagnet", "imagenet"),
        ("preview data --recipe absent:steps", "No module named"),
        ("preview data --recipe os:sep", "not a step"),
        ("preview data --index 6", "outside a dataset"),
        ("preview data --samples 0", "samples"),
        ("preview data -o data/sheet.png", "among the data"),
        ("preview data/*/*.jpg -o data/class0/0000.jpg --overwrite", "among the data"),
        ("check data -o data/class1/report.html", "among the data"),
        ("check data --recipe imagenet", "--pixels"),
        ("check data --other-root data", "second split"),
        ("check data --cache data/kept", "among the data"),
        ("stats data --classes names.txt", "no file names.txt"),
        ("stats data --option fields=3", "--field is a list"),
        ("stats data --threads 1000000", "--threads"),
        ("preview data --recipe for_model", "no recipe"),
        ("bench data --recipe cifar --eval", "differ after the steps"),
        ("bench data --against dali", "torchvision"),
        ("bench data --device tpu", "--device must be"),
        ("stats data --split val", "--split"),
        ("stats data --no-header", "--header does not apply"),
        ("stats data --classes class0", "Add them to --classes, or"),
        ("stats data --box-format xyxy", "--box-format and --option fractions= are"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(paths, tmp_path, given, words):
    assert words in refusal(*given.split())
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == paths


def test_an_empty_argument_is_not_the_current_folder(paths):
    assert "empty" in refusal("stats", "") and "empty" in refusal("check", "data", "")


def test_links_do_not_lead_a_picture_into_the_data(paths, tmp_path):
    for folder in ("linked/cat", "raw", "dogs"):
        os.makedirs(folder)
    for folder in ("raw", "dogs"):
        shutil.copy(paths[0], f"{folder}/a.jpg")
    os.symlink(tmp_path / "raw/a.jpg", "linked/cat/b.jpg")
    os.symlink(tmp_path / "dogs", "linked/dog")
    for out in ("linked/cat/b.jpg", "raw/a.jpg", "linked/dog/new.png", "dogs/new.png"):
        assert "among the data" in refusal("preview", "linked", "-o", out, "--overwrite")


def test_no_file_of_a_long_list_is_replaced(paths, tmp_path):
    for folder in ("masks", "rare"):
        os.mkdir(folder)
        Image.new("L", Image.open(paths[0]).size).save(f"{folder}/a.png")
    masks = ["masks"] * 10_000
    masks[1] = "rare"
    (tmp_path / "list.txt").write_text("".join(f"{paths[0]} {mask}/a.png\n" for mask in masks))
    for out in ("masks/new.png", "rare/a.png"):
        assert "among the data" in refusal("preview", "list.txt", "-o", out, "--overwrite")


@pytest.mark.parametrize("out", ["sheet.png", "sheet.jpg"])
def test_a_sheet_is_signed_so_that_replacing_it_takes_no_search(paths, tmp_path, out):
    shutil.copy(paths[0], out)
    assert run("preview", "data", "-o", out, "--overwrite").exit_code == 0
    assert SIGNATURE.encode() in (tmp_path / out).read_bytes()[:100]


def test_steps_from_a_script_that_prints_parses_or_exits(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["feedline", "preview", "data"])
    source = "import argparse\nprint(argparse.ArgumentParser().parse_args())\nsteps = []"
    (tmp_path / "training.py").write_text(source)
    (tmp_path / "leaving.py").write_text("raise SystemExit(0)")
    assert "SystemExit" in refusal("preview", "data", "--recipe", "leaving:steps")
    assert run("preview", "data", "--recipe", "training:steps", "--json").json["steps"] == []


def test_bench_says_why_nothing_loads(paths, tmp_path):
    (tmp_path / "large.py").write_text(
        "import feedline\nsteps = feedline.transforms.RandomCrop(999)"
    )
    assert "cannot take an image" in refusal("bench", "data", "--recipe", "large:steps")


def test_preview_takes_own_steps_and_overwrites_only_when_asked(paths, tmp_path):
    source = "from feedline import transforms as T\nsteps = lambda train: [T.Resize(9 + train)]"
    (tmp_path / "my_steps.py").write_text(source)
    given = ["preview", "data", "--recipe", "my_steps:steps", "--json"]
    assert run(*given).json["steps"] == ["Resize(size=10)"]
    before = Image.open("preview.png").size
    assert "--overwrite" in refusal(*given, "--draws", "2")
    assert run(*given, "--eval", "--draws", "2", "--overwrite").json["steps"] == ["Resize(size=9)"]
    assert Image.open("preview.png").width < before[0]


def test_preview_says_when_it_draws_the_sample(paths):
    assert "generated sample set" in run("preview").stdout
    assert np.asarray(Image.open("preview.png")).std() > 20


def test_bench_says_when_it_runs_on_the_sample():
    lines = run("bench", "--seconds", "0", "--batch-size", "8").stdout.splitlines()
    assert "made by code" in lines[0] and lines[-1].startswith("The run is limited by")


def test_bench_against_torchvision(paths):
    pytest.importorskip("torchvision")
    given = ["bench", "data", "--against", "torchvision", "--seconds", "0", "--batch-size", "6"]
    found = run(*given, "--threads", "1", "--json").json
    ours, theirs = (found[name]["images_per_second"] for name in ("later_epochs", "torchvision"))
    assert found["later_epochs"]["ratio"] == ours / theirs and found["timed_samples"] == 6
    assert "no step like LegacyResize" in refusal(*given, "--recipe", "caffe:VGG16")


def test_the_version_is_the_installed_one():
    outcome = run("--version")
    assert (outcome.exit_code, outcome.output) == (0, f"feedline {version('feedline')}\n")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "feedline", "check", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--pixels" in done.stdout and "typer" in done.stderr
    assert not any(name in done.stderr for name in ("numpy", "numba", "PIL"))


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_bars_show_on_a_terminal_only(paths):
    assert "Reading" not in run("check", "data").output
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "feedline", "check", "data", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment)
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        assert b"Reading" in terminal.read(4096) and done.stdout.startswith(b"{")
