"""Numbers a split's classes as the training split beside it does, since it may lack some."""

import logging
from collections.abc import Callable, Sequence

from feedline.datasets.description import described, description_of
from feedline.datasets.relabel import holds_classes, with_classes
from feedline.datasets.source import Source
from feedline.errors import DataError, FeedlineError
from feedline.formats.names import some

# The place of the training split and its classes; no classes if there is no such split.
Training = tuple[str, Sequence[str]]
NO_TRAINING: Training = "", ()

_log = logging.getLogger("feedline")


class UnlikeTraining(DataError):
    """`classes` are the split's own."""

    classes: list[str]


def looked_up(find: Callable[[], Training]) -> Training:
    """A split must still open where its neighbour is damaged, or may not be read."""
    try:
        return find()
    except FeedlineError as error:
        _log.warning(
            "feedline: the training split's classes are not known, so pass classes= to number "
            "this split alike: %r",
            str(error),
        )
        return NO_TRAINING


def numbered_like_training(found: Source, place: str, find: Callable[[], Training]) -> Source:
    """Classes that are wholly other than the training split's keep their own numbers."""
    own = list(found.classes)
    if not own or not holds_classes(found):
        return found
    training, classes = looked_up(find)
    shared = set(classes)
    if own == list(classes) or shared.isdisjoint(own):
        return found
    as_own = f"classes={own}" if len(own) <= 12 else "classes= of its own classes, sorted"
    if unknown := [name for name in own if name not in shared]:
        error = UnlikeTraining(
            f"{place} has the classes {some(unknown)}, which the training split {training} lacks, "
            "so the two cannot be numbered alike. Open both with one classes= that has them all, "
            f"or number this one by itself with {as_own}."
        )
        error.classes = own
        raise error
    old = description_of(found)
    return described(
        with_classes(found, list(classes)),
        labels=f"{old.labels or 'names'}, numbered as in {training}",
        earlier="" if "label=" in old.earlier else as_own,
    )
