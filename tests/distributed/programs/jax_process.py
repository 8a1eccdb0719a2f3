"""One of two JAX processes with two devices each: DATA OUT PORT RANK."""

import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl
import feedline.jax
from tests.support.launching import report
from tests.support.loaders import AUGMENTING, rows

data_folder, out, port, rank = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
data, mesh = fl.open(data_folder), Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "chips"))


def loader(axes, **options):
    sharding = NamedSharding(mesh, PartitionSpec(axes))
    return feedline.jax.Loader(data, AUGMENTING, 4, True, sharding=sharding, **options)


def local(array):
    pieces = {piece.index[0].start: piece.data for piece in array.addressable_shards}
    return np.concatenate([pieces[start] for start in sorted(pieces)])


with pytest.raises(fl.ConfigError, match=r"one of 2 .*JAX"):
    loader("hosts")
with pytest.raises(fl.ConfigError, match="contradicts shard=None"):
    loader("hosts", shard=None)

found = {}
for name, axes in {"divided": ("hosts", "chips"), "shared": "chips"}.items():
    batches = list(loader(axes, shard="auto"))
    on_host = [b | {"image": local(b["image"]), "valid": local(b["valid"])} for b in batches]
    found[name] = [rows(batch) for batch in on_host]
    found[f"{name} sizes"] = [len(batch["image"]) for batch in batches]
try:
    list(fl.Loader(data, AUGMENTING, 4, True, seed=10 + int(rank), shard="auto"))
except fl.ConfigError as error:
    found["error"] = str(error)
report(out, rank, found)
