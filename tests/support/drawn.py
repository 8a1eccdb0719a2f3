"""Runs steps with known keys, so that a test can see what was drawn for each image."""

import numpy as np

import feedline as fl
from feedline.engine.engine import Engine
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime.request import BatchRequest
from feedline.transforms.base import as_steps


def pipeline_of(steps):
    builder = Builder()
    builder.extend(as_steps(steps))
    return Pipeline(builder)


def run_keyed(data, steps):
    """A batch in HWC for each sample of a dataset or a list, drawn with its index as the key."""
    dataset = data if isinstance(data, fl.Dataset) else fl.open(data)
    requests = [BatchRequest(np.array([i]), np.array([i])) for i in range(len(dataset))]
    results = list(Engine(dataset, steps, threads=1, layout="HWC").run(requests))
    for result in results:
        for error in result.errors:
            raise error
    return [result.batch for result in results]


def images_of(data, steps):
    return [batch["image"][0] for batch in run_keyed(data, steps)]
