"""Trains a linear classifier in JAX, with each batch divided among all devices.

    python examples/jax_training.py FOLDER

On several hosts, call `jax.distributed.initialize()` first; the rest stays as it is.
"""

import argparse

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl
import feedline.jax

SIZE = 32


def loss_of(weights, images, labels, valid):
    logits = images.reshape(len(images), -1) @ weights
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)[:, 0]
    return (losses * valid).sum() / jnp.maximum(valid.sum(), 1)  # padding does not count


@jax.jit
def step(weights, images, labels, valid):
    loss, gradient = jax.value_and_grad(loss_of)(weights, images, labels, valid)
    return weights - 1e-4 * gradient, loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with a subfolder of images for each class")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    data, mesh = fl.open(arguments.folder), Mesh(jax.devices(), "data")
    loader = feedline.jax.Loader(
        data,
        fl.recipes.imagenet(train=True, size=SIZE),
        batch_size=8 * jax.local_device_count(),
        shuffle=True,
        layout="HWC",
        shard="auto",
        sharding=NamedSharding(mesh, PartitionSpec("data")),
    )
    replicated = NamedSharding(mesh, PartitionSpec())
    weights = jnp.zeros((SIZE * SIZE * 3, data.num_classes), device=replicated)
    for epoch in range(arguments.epochs):
        for batch in loader:
            weights, loss = step(weights, batch["image"], batch["label"], batch["valid"])
        print(f"epoch {epoch}: loss {float(loss):.4f}")


if __name__ == "__main__":
    main()
