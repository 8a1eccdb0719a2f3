"""Trains a small network with Keras 3's `fit`, on any of its backends.

KERAS_BACKEND=jax python examples/keras_fit.py FOLDER
"""

import argparse

import keras

import feedline as fl
from feedline.keras import PyDataset, SetEpoch

SIZE, BATCH = 32, 8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with a subfolder of images for each class")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    data = fl.open(arguments.folder)
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(data.num_classes),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, weighted_metrics=["accuracy"])

    augmenting, plain = (fl.recipes.imagenet(train=t, size=SIZE) for t in (True, False))
    train = fl.Loader(data, augmenting, BATCH, shuffle=True, drop_last=True, layout="HWC")
    test = fl.Loader(data, plain, BATCH, layout="HWC")
    history = model.fit(
        PyDataset(train),
        validation_data=PyDataset(test),
        epochs=arguments.epochs,
        callbacks=[SetEpoch(train)],
    ).history
    print(f"accuracy on the training images: {history['val_accuracy'][-1]:.4f}")


if __name__ == "__main__":
    main()
