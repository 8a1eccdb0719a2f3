"""`--recipe`: a recipe's name, or `module:attribute`."""

import inspect
import os
import sys
from contextlib import redirect_stdout
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from feedline.errors import ConfigError, FeedlineError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset
    from feedline.transforms import Transform

Recipe = Annotated[
    str | None,
    Option(help="A recipe's name or module:attribute. Left out: imagenet, or segmentation."),
]
Train = Annotated[bool, Option("--train/--eval", help="Which form of the recipe.")]


def steps_for(recipe: str | None, train: bool, dataset: "Dataset") -> tuple["Transform", ...]:
    from feedline import recipes
    from feedline.transforms.base import as_steps

    name = recipe or ("segmentation" if dataset.has_masks else "imagenet")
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
        with redirect_stdout(sys.stderr):  # which may be JSON
            return as_steps(_called(known.get(name) or _imported(name), train))
    except FeedlineError:
        raise
    except (Exception, SystemExit) as error:  # the user's own code
        raise ConfigError(f"The recipe {name} cannot be loaded: {error!r}. Check it.") from error


def _imported(name: str) -> Any:
    sys.path.insert(0, os.getcwd())  # as `python -m` has it
    given, sys.argv = sys.argv, sys.argv[:1]  # a training script may parse them as it is imported
    try:
        return resolve_name(name)
    finally:
        sys.argv = given


def _called(found: Any, train: bool) -> Any:
    if not inspect.isroutine(found) and not hasattr(found, "func"):  # the latter: a partial
        return found
    return found(train=train) if "train" in inspect.signature(found).parameters else found()
