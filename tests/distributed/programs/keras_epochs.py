"""Checks what Keras's `fit` and `evaluate` are given, on the backend that KERAS_BACKEND names."""

import keras
import numpy as np
import pytest

import feedline as fl
from feedline.keras import PyDataset, SetEpoch
from tests.support.loaders import AUGMENTING, tiny_dataset


class Seen(keras.metrics.Sum):
    """A sum whose digits say how often each sample came."""

    def update_state(self, labels, _, sample_weight=None):
        super().update_state(
            keras.ops.round(10 ** keras.ops.cast(labels, "float32")), sample_weight
        )


def loader(shuffle):
    return fl.Loader(tiny_dataset(7), AUGMENTING, 2, shuffle, layout="HWC", pad=True)


def fit(**options):
    train = loader(True)
    data = {"x": PyDataset(train), "validation_data": PyDataset(loader(False))}
    return model.fit(**data, epochs=3, verbose=0, callbacks=[SetEpoch(train)], **options).history


# The model learns nothing, so its loss depends only on the epoch's random draws.
model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.0), "mae", weighted_metrics=[Seen("seen")])
whole = fit()
assert whole["seen"] + whole["val_seen"] == [1111111] * 6
assert fit(initial_epoch=2)["loss"] == whole["loss"][2:] != whole["loss"][:1]

# One of three masks is right. The padding repeats a sample, and must not count.
images, masks = np.zeros((3, 4, 6, 3), np.uint8), np.arange(3, dtype=np.uint8).repeat(24)
pairs = fl.Loader(fl.open(images, mask=masks.reshape(3, 4, 6)), [], 2, layout="HWC", pad=True)
model = keras.Sequential([keras.Input((4, 6, 3)), keras.layers.Softmax()])
model.compile(loss="sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
assert model.evaluate(PyDataset(pairs), verbose=0)[1] == pytest.approx(1 / 3)
assert len(model.predict(PyDataset(pairs), verbose=0)) == 4

with pytest.raises(fl.ConfigError, match="not in a batch"):
    PyDataset(pairs, y="boxes")[0]
with pytest.raises(fl.ConfigError, match="Keras counts the epochs"):
    PyDataset(fl.Loader(tiny_dataset(7), [], 2, epochs=None))
print("All is as it should be.")
