"""Trains a small network with Keras 3's `fit`, on any of its backends.

KERAS_BACKEND=jax python examples/keras_fit.py FOLDER
"""

import argparse

import keras

import feedline as fl

SIZE, BATCH = 32, 8


def pairs(loader):
    """Each pass of the loader in turn, as Keras takes it. The arrays are handed on as they are."""
    while True:
        for batch in loader:
            yield batch["image"], batch["label"]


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
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])

    steps = fl.recipes.imagenet(train=True, size=SIZE)
    with fl.Loader(data, steps, BATCH, shuffle=True, drop_last=True, layout="HWC") as train:
        model.fit(pairs(train), steps_per_epoch=len(train), epochs=arguments.epochs, shuffle=False)
    with fl.Loader(data, fl.recipes.imagenet(train=False, size=SIZE), BATCH, layout="HWC") as test:
        _, accuracy = model.evaluate(pairs(test), steps=len(test))
    print(f"accuracy on the training images: {accuracy:.4f}")


if __name__ == "__main__":
    main()
