"""A loader as the data of Keras 3's `fit`, `evaluate` and `predict`, on any of its backends."""

from collections.abc import Iterator

import numpy as np

from feedline.errors import ConfigError, DataError
from feedline.loader.loader import Loader
from feedline.type_hints import Batch

try:
    import keras
except ImportError as error:
    raise ImportError(f"feedline.keras needs Keras 3 and one of its backends: {error}") from error


class PyDataset(keras.utils.PyDataset):
    """Gives Keras one pass of the loader in each epoch, as (images, targets).

    If batches have "valid", it follows as the sample weights, so that padding counts for nothing.

    Args:
        loader: A `feedline.Loader` that gives NumPy arrays. Keras's layout is `layout="HWC"`.
        y: The batch's key for the targets. None is "mask" or "target" if the data has one, and
            otherwise "label".

    Example:
        ```python
        from feedline.keras import PyDataset

        val = fl.Loader(fl.open("photos"), fl.recipes.imagenet(train=False), 256, layout="HWC")
        model.evaluate(PyDataset(val))
        ```
    """

    def __init__(self, loader: Loader, y: str | None = None) -> None:
        super().__init__()
        self.loader, self.y = _checked(loader), y
        self._batches: Iterator[Batch] = iter(loader)

    def __len__(self) -> int:
        return len(self.loader)

    def on_epoch_begin(self) -> None:
        self._batches = iter(self.loader)

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        return map(self._arrays, self.loader)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        """The next batch, whatever the index, since the loader decides the order."""
        if (batch := next(self._batches, None)) is None:
            raise DataError(
                "The loader's pass ended before Keras's epoch. With on_error='skip', pass pad=True "
                "or drop_last=True. Resume with initial_epoch= and SetEpoch, not load_state_dict."
            )
        return self._arrays(batch)

    def _arrays(self, batch: Batch) -> tuple[np.ndarray, ...]:
        arrays: dict[str, np.ndarray] = dict(batch)  # type: ignore[arg-type]
        y = self.y or next(key for key in ("mask", "target", "label") if key in arrays)
        if y not in arrays:
            raise ConfigError(f"y={y!r} is not in a batch, which has {', '.join(arrays)}.")
        if "valid" not in arrays:
            return arrays["image"], arrays[y]
        # The loss of an image has a value for each pixel, and Keras adds no axes to its weights.
        weights = arrays["valid"].reshape((-1, 1, 1) if arrays[y].ndim > 2 else -1)
        return arrays["image"], arrays[y], weights.astype(np.float32)


class SetEpoch(keras.callbacks.Callback):
    """Keeps a loader's epoch in step with `fit`'s, so that `initial_epoch=` resumes a run.

    Keras looks at some batches before it trains, which the loader would count as an epoch.

    Args:
        loader: The loader of the training data.

    Example:
        ```python
        from feedline.keras import PyDataset, SetEpoch

        steps = fl.recipes.imagenet(train=True)
        train = fl.Loader(fl.open("photos"), steps, 256, shuffle=True, layout="HWC")
        model.fit(PyDataset(train), epochs=3, callbacks=[SetEpoch(train)])
        ```
    """

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self.loader = _checked(loader)

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self.loader.set_epoch(epoch)


def _checked(loader: Loader) -> Loader:
    if not isinstance(loader, Loader):
        raise ConfigError(f"Expected a feedline.Loader, not {type(loader)}.")
    if loader.epochs != 1:
        raise ConfigError("Keras counts the epochs. Give epochs= to fit, and not to the loader.")
    return loader
