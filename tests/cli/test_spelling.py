import inspect
import re
import shlex

import pytest

import feedline as fl
from feedline.cli.spelling import in_options
from feedline.datasets.open import Options
from tests.support.commands import refusal, run
from tests.support.images import write_photos


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("Pass label=False.", "Pass --label false."),
        ("Pass header=True or header=False.", "Pass --header or --no-header."),
        ("as in image=1, mask=0.", "as in --image 1, --mask 0."),
        ("Pass image='my photos', mask='gt'.", "Pass --image 'my photos', --mask gt."),
        ("Pass classes=['a', 'b c']", "Pass --classes 'a,b c'"),
        ("(check=False takes it)", "(--option check=false takes it)"),
        ("Pass exclude=['.heic'].", """Pass --option exclude='[".heic"]'."""),
        ("Pass flip_order=[...] to feedline.open, or", "Pass --option flip_order=[...], or"),
        ("the row's root=, or the list's", "the row's --root, or the list's"),
        ("Lower batch_size, or use batch_size=1.", "Lower --batch-size, or use --batch-size 1."),
    ],
)
def test_arguments_become_options(message, said):
    assert in_options(message, ["batch_size"]) == said


@pytest.mark.parametrize(
    "message",
    [
        "data/split=1 has no files",
        "split=train/a.jpg and label=1/b.jpg",
        "The cell 'x label=1 y' is wrong",
        "Step((1, 2), batch_size=3, mask=False): no",
        "Pass threads=2.",
        "The mask must be grey",
    ],
)
def test_paths_data_steps_and_options_that_the_command_lacks_are_left_alone(message):
    assert in_options(message, ["batch_size"]) == message


def test_every_argument_of_open_is_spelt_as_an_option_that_exists():
    offered = re.findall(r"--[\w-]+", run("stats", "--help").stdout)
    names = {*inspect.signature(fl.open).parameters, *Options.__annotations__}
    for name in names - {"source", "options"}:
        assert in_options(f"{name}=").split()[0] in offered, name


def test_the_advice_works_as_typed(tmp_path):
    for split in ("train", "val"):
        write_photos(tmp_path / split, 4)
    (advice,) = re.findall(r"as in (.*?)\. ", refusal("stats", tmp_path))
    assert run("stats", tmp_path, *shlex.split(advice), "--json").json["samples"] == 4


def test_pack_names_its_options(tmp_path):
    write_photos(tmp_path / "data", 2)
    for option, value in [("--format", "zip"), ("--shard-mb", "0"), ("--seed", "-1")]:
        assert option in refusal("pack", tmp_path / "data", tmp_path / "out", option, value)
