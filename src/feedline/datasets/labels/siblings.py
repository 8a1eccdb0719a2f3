"""Numbers a split's classes as the training split beside it does, since it may lack some."""

import logging
from collections.abc import Callable, Sequence

from feedline.datasets.description import described, description_of
from feedline.datasets.source import Source
from feedline.datasets.views.relabel import holds_classes, with_classes
from feedline.errors import DataError, FeedlineError, abbreviate
from feedline.storage.stat import Outage

# The place of the training split and its classes; no classes if there is no such split.
Training = tuple[str, Sequence[str]]
NO_TRAINING: Training = "", ()
MOST_TRAINING_BYTES = 2 * 10**9  # of tars or TFRecords that are indexed just to learn their classes

_log = logging.getLogger("feedline")


class UnlikeTraining(DataError):
    """A split cannot be numbered like its training split. `classes` are its own."""

    classes: list[str]


class LargeTraining(DataError):
    """Learning the training split's classes would take reading too much of it."""


def own_classes(names: list[str]) -> str:
    """The argument that gives these classes, for a message."""
    return f"classes={names}" if len(names) <= 12 else f"classes= of {abbreviate(names)}"


def looked_up(find: Callable[[], Training]) -> Training:
    """Calls `find`, but only warns if the training split is damaged or may not be read."""
    try:
        return find()
    except (Outage, LargeTraining):
        raise
    except FeedlineError as error:
        _log.warning(
            "feedline: the training split's classes are not known, so pass classes= to number "
            "this split alike: %r",
            str(error),
        )
        return NO_TRAINING


def numbered_like_training(found: Source, place: str, find: Callable[[], Training]) -> Source:
    """Renumbers `found` to the classes of the training split, which `find` looks for.

    If the two have no class in common, `found` keeps its own numbers.
    """
    own = list(found.classes)
    if not own or not holds_classes(found):
        return found
    as_own = own_classes(own)

    def refusal(words: str) -> UnlikeTraining:
        error = UnlikeTraining(f"{place} {words}, or number this one by itself with {as_own}.")
        error.classes = own
        return error

    try:
        training, classes = looked_up(find)
    except LargeTraining as error:
        raise refusal(
            f"may lack classes of the training split {error}, which is too large to read just for "
            "their names. Open that split as train and pass classes=train.classes"
        ) from None
    shared = set(classes)
    if own == list(classes) or set(map(str.lower, own)).isdisjoint(map(str.lower, shared)):
        return found
    if unknown := [name for name in own if name not in shared]:
        raise refusal(
            f"has the classes {abbreviate(unknown)}, which the training split {training} lacks, "
            "so the two cannot be numbered alike. Open both with one classes= that has them all"
        )
    old = description_of(found)
    return described(
        with_classes(found, list(classes)),
        labels=f"{old.labels or 'names'}, numbered as in {training}",
        earlier="" if "label=" in old.earlier else as_own,
    )
