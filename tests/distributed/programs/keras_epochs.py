"""Prints, for each of Keras's epochs, a sum whose digits say how often each sample came."""

import runpy

import keras

import feedline as fl
from tests.support.launching import ROOT
from tests.support.loaders import AUGMENTING, tiny_dataset


class Seen(keras.metrics.Sum):
    def update_state(self, labels, _, sample_weight=None):
        super().update_state(
            keras.ops.round(10 ** keras.ops.cast(labels, "float32")), sample_weight
        )


Batches = runpy.run_path(ROOT / "examples/keras_fit.py")["Batches"]
train, val = (
    Batches(fl.Loader(tiny_dataset(7), AUGMENTING, 2, shuffle, layout="HWC", pad=True))
    for shuffle in (True, False)
)
model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile("sgd", "mae", weighted_metrics=[Seen("seen")])
history = model.fit(train, validation_data=val, epochs=3, verbose=0).history
print([int(total) for total in history["seen"] + history["val_seen"]])
