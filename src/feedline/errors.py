"""The errors that Feedline raises. Each message gives the place, the cause and the remedy."""

from collections.abc import Sequence


class FeedlineError(Exception):
    """The base class of every error that Feedline raises.

    Example:
        ```python
        try:
            data = fl.open("no-such-folder")
        except fl.FeedlineError as error:
            print(error)
        ```
    """


class ConfigError(FeedlineError, ValueError):
    """An argument, a list of steps or a saved state cannot be used. It is also a `ValueError`.

    Example:
        ```python
        try:
            T.RandomHorizontalFlip(p=2)
        except fl.ConfigError as error:
            print(error)
        ```
    """


class MixedSizes(ConfigError, RuntimeError):
    """The images of one batch differ in size, so they cannot be stacked.

    It is also a `RuntimeError`, because that is what PyTorch's DataLoader raises for this.
    """


class DataError(FeedlineError):
    """A dataset cannot be opened, or cannot be used as a whole.

    Example:
        ```python
        try:
            data = fl.open("no-such-folder")
        except fl.DataError as error:
            print(error)
        ```
    """


class SampleError(DataError):
    """One sample cannot be loaded. `on_error="skip"` collects these in `loader.errors`.

    Args:
        key: The sample's file or record. Like the other two, it is kept as an attribute.
        cause: Why it cannot be loaded.
        index: Its position in the dataset, or -1 if that is not known.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), [T.CenterCrop(224)], 64, on_error="skip")
        batches = list(loader)
        for error in loader.errors:
            print(error.key, error.cause)
        ```
    """

    def __init__(self, key: str, cause: str, index: int = -1) -> None:
        super().__init__(key, cause, index)
        self.key, self.cause, self.index = key, cause, index

    def __str__(self) -> str:
        return (
            f"{self.key}: {self.cause.rstrip('.')}. "
            "Repair or remove this sample, or pass on_error='skip' to leave it out."
        )


class BadSample(FeedlineError):
    """Says why a sample is unusable, in code that does not know the sample's name.

    The loader turns it into a `SampleError`.
    """


def abbreviate(names: Sequence[object]) -> str:
    """Lists the first few names for a message, and counts the rest."""
    more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    return (", ".join(map(repr, names[:12])) or "none") + more
