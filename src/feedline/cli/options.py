"""The options that commands share: those of `feedline.open`, `--json` and `--recipe`."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from feedline.cli import output
from feedline.cli.output import progress
from feedline.cli.writing import is_among_samples, lies_in
from feedline.errors import ConfigError, FeedlineError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset
    from feedline.transforms import Transform
    from feedline.transforms.base import StepsLike

Data = Annotated[str, typer.Argument(help="A folder, list, annotation file, shard or URL.")]
Threads = Annotated[int | None, Option(help="Left out: all cores.", min=1, max=1024)]
White = Annotated[float | None, Option(help="The value that is white in 16-bit and float files.")]
Seed = Annotated[int, Option(help="Decides the random choices.", min=0)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N; left out: NumPy.")]

_Text = str | None
_Texts = list[str] | None
_PAIR, _CACHE = "NAME=VALUE", "FEEDLINE_CACHE"
Recipe = Annotated[
    str | None,
    Option(help="A recipe's name or module:attribute. Left out: one that suits the data."),
]
Train = Annotated[bool, Option("--train/--eval", help="Which form of the recipe.")]


@dataclass(frozen=True)
class Shared:
    """The options that every command takes."""

    root: Annotated[_Text, Option(help="Where a list's paths start.")] = None
    split: Annotated[_Text, Option(help="One of the data's splits.")] = None
    classes: Annotated[_Text, Option(help="Names in label order: a,b,c or a file of lines.")] = None
    image: Annotated[_Text, Option(help="The images' column, feature or folder.")] = None
    label: Annotated[_Texts, Option(help="The labels' column or feature; false for none.")] = None
    mask: Annotated[_Text, Option(help="The masks' column, feature or folder; or false.")] = None
    target: Annotated[_Text, Option(help="The second images' column, feature or folder.")] = None
    boxes: Annotated[bool | None, Option(help="Whether to read a dataset's objects.")] = None
    box_column: Annotated[_Texts, Option(help="The boxes' column; or four, in turn.")] = None
    box_format: Annotated[_Text, Option(help="xyxy, xywh, cxcywh or yxyx.")] = None
    keypoints: Annotated[bool, Option("--keypoints", help="Read objects' keypoints.")] = False
    instances: Annotated[bool, Option("--instances", help="Read objects' masks.")] = False
    field: Annotated[_Texts, Option(help="Another column or feature; repeatable.")] = None
    separator: Annotated[_Text, Option(help=r"What parts a list's cells; \t for a tab.")] = None
    header: Annotated[bool | None, Option(help="Whether a list's first row names columns.")] = None
    option: Annotated[
        _Texts, Option(help="Another argument of open, such as encoding=latin-1.", metavar=_PAIR)
    ] = None
    storage_option: Annotated[
        _Texts, Option(help="For fsspec, such as anon=true.", metavar=_PAIR)
    ] = None
    cache: Annotated[_Text, Option(help="The cache's folder, or off.")] = None
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False

    def open(self, data: str, **more: object) -> "Dataset":
        """Opens the data with these options. `more` are further arguments of `feedline.open`."""
        import feedline as fl
        from feedline.cache.location import cache_root
        from feedline.datasets.records.shard_threads import shown_by

        if not data:  # as an unset variable leaves it; `open` would take the current folder
            raise ConfigError("The path of the data is empty. For the current folder, write a dot.")
        if self.cache and (cache := cache_root(self.cache)) and self._holds(data, cache):
            raise ConfigError(f"The cache {cache} would be among the data. Choose another place.")
        try:
            with shown_by(progress):
                dataset = fl.open(**self.arguments() | more | {"source": data})  # type: ignore
        except (TypeError, ValueError, AttributeError) as error:
            if isinstance(error, FeedlineError) or not self.option:
                raise
            raise ConfigError(f"A value of --option is of the wrong kind: {error}.") from error
        if not len(dataset):
            raise ConfigError(f"{data} has no samples. Check the path and the options.")
        return dataset

    def arguments(self) -> dict[str, Any]:
        """These options as the arguments of `feedline.open`."""
        labels = [_column(name) for name in self.label or ()]
        given = {
            "root": self.root,
            "split": self.split,
            "classes": _class_names(self.classes) if self.classes else None,
            "image": _column(self.image),
            "label": labels if len(labels) > 1 else next(iter(labels), None),
            "mask": _column(self.mask),
            "target": True if self.target == "true" else _column(self.target),
            **self._object_arguments(),
            "fields": self.field,
            "separator": "\t" if self.separator == r"\t" else self.separator,
            "header": self.header,
            "storage_options": _pairs(self.storage_option) or None,
        }
        return given | _pairs(self.option)

    def report(
        self, values: Mapping[str, object], lines: Iterable[str], faults: bool = False
    ) -> None:
        """Ends a command: prints `values` as JSON or else `lines`, and sets the exit code."""
        if self.as_json:
            output.show_json(values)
        else:
            output.show(lines)
        raise typer.Exit(output.FAULTS_FOUND if faults else 0)

    def refuse_inside(self, target: Path, data: str, dataset: "Dataset") -> None:
        """Refuses to write among the data, where a file could become a sample or replace one."""
        if self._holds(data, target) or is_among_samples(target, dataset):
            raise ConfigError(f"{target} would be written among the data. Choose another place.")

    def _object_arguments(self) -> dict[str, object]:
        columns = [_column(name) for name in self.box_column or ()]
        boxes = columns if len(columns) > 1 else next(iter(columns), self.boxes)
        given = {"keypoints": self.keypoints, "instances": self.instances}
        return {"boxes": boxes, "box_format": self.box_format, **given}

    def _holds(self, data: str, path: Path) -> bool:
        return any(lies_in(path, place) for place in (data, self.root) if place)


def with_shared(command: Callable[..., None]) -> Callable[..., None]:
    """Makes the fields of `Shared` options of a command, which gets them as its first argument."""
    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(Shared).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = Shared(**{name: given.pop(name) for name in shared})
        before = os.environ.get(_CACHE, "")
        os.environ[_CACHE] = options.cache or before
        try:
            command(options, **given)
        finally:
            os.environ[_CACHE] = before

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _column(name: str | None) -> str | int | None:
    """A column's name or number, or False for none."""
    if name is not None and name.isdecimal():
        return int(name)
    return False if name in ("false", "False") else name


def _class_names(given: str) -> list[str]:
    if not os.path.exists(given) or os.path.isdir(given):
        if "," in given or not (Path(given).suffix or os.sep in given):
            return given.split(",")
        raise ConfigError(
            f"--classes takes a,b,c or a file of names, and there is no file {given}."
        )
    text = Path(given).read_text("utf-8-sig", "surrogateescape")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _pairs(pairs: list[str] | None) -> dict[str, object]:
    """A value is JSON if it can be, and text otherwise."""
    found: dict[str, object] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise ConfigError(f"The option {name!r} has no value. Write it as {_PAIR}.")
        found[name] = value
        with suppress(ValueError):
            found[name] = json.loads(value.lower() if value in ("True", "False") else value)
    return found


def steps_for(recipe: str | None, train: bool, dataset: "Dataset") -> tuple["Transform", ...]:
    """The steps that `--recipe` names: a recipe's name, or `module:attribute`."""
    from feedline import recipes
    from feedline.transforms.base import as_steps

    usual = "segmentation" if dataset.has_masks else "imagenet"
    name = recipe or (usual if dataset.schema.objects is None else "detection")
    known = {
        own: function
        for own, function in inspect.getmembers(recipes, inspect.isfunction)
        if function not in (recipes.average_crops, recipes.caffe, recipes.for_model)
    }
    if name.startswith("caffe:") or name == "caffe":
        return as_steps(recipes.caffe(name.partition(":")[2] or "ResNet50"))
    if name not in known and ":" not in name:
        raise ConfigError(
            f"There is no recipe {name!r}. Give one of caffe:MODEL, {', '.join(known)}; "
            "or your own steps as module:attribute."
        )
    try:
        with redirect_stdout(sys.stderr):  # Standard output may have to be pure JSON.
            return as_steps(_called(known.get(name) or _imported(name), train))
    except FeedlineError:
        raise
    except (Exception, SystemExit) as error:  # the user's own code
        raise ConfigError(f"The recipe {name} cannot be loaded: {error!r}. Check it.") from error


def _imported(name: str) -> object:
    sys.path.insert(0, os.getcwd())  # as `python -m` has it
    given, sys.argv = sys.argv, sys.argv[:1]  # a training script may parse them as it is imported
    try:
        return resolve_name(name)
    finally:
        sys.argv = given


def _called(found: Any, train: bool) -> "StepsLike":
    """The steps themselves, or what a function that makes them returns."""
    if not inspect.isroutine(found) and not hasattr(found, "func"):  # the latter: a partial
        return found
    return found(train=train) if "train" in inspect.signature(found).parameters else found()
