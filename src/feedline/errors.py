"""The errors that Feedline raises. Each message gives the place, the cause and the remedy."""

from collections.abc import Sequence


class FeedlineError(Exception):
    """The base of every error that Feedline raises."""


class ConfigError(FeedlineError, ValueError):
    """An argument, a list of steps or a saved state cannot be used."""


class MixedSizes(ConfigError, RuntimeError):
    """The images of one batch differ in size, so they cannot be stacked.

    It is also a `RuntimeError`, because that is what PyTorch's DataLoader raises for this.
    """


class DataError(FeedlineError):
    """A dataset cannot be opened, or cannot be used as a whole."""


class SampleError(DataError):
    """One sample cannot be loaded. `on_error="skip"` collects these in `loader.errors`."""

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
