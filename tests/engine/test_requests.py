"""What a request can specify: its sources, their layers and coordinates, its plans and its size."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.datasets.schema import IMAGE, IMAGES, MASK, Layer, Schema
from feedline.engine.engine import Engine
from feedline.errors import MixedSizes
from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.geometry import crop, resize
from feedline.plan.given import MOST_CALLS, Change, GivenPlans
from feedline.plan.plan import PLAN
from feedline.plan.weights import BILINEAR
from feedline.runtime.request import BatchRequest, GivenSources
from feedline.transforms.given import FollowPlans
from tests.support.images import encoded, noise, photo


def request_for(sources, indices, **options):
    indices = np.array(indices)
    return BatchRequest(indices, np.arange(len(indices)) + 7, sources=sources, **options)


def pillow(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


@pytest.mark.parametrize("door", ["run", "run_now"])
def test_sources_and_plans_come_with_each_call(door):
    engine, requests, wanted = Engine(IMAGES, [FollowPlans()], layout="HWC"), [], []
    for call in range(5):
        files = [encoded(photo(50 + i, 70 - call, seed=call + i)) for i in range(3)]
        plans = [
            [(Change.CROP, (i, call, 40, 30)), (Change.RESIZE, (24, 16, BILINEAR))]
            + [(Change.FLIP, (0,))] * (i % 2)
            for i in range(3)
        ]
        requests.append(request_for(GivenSources(files), range(3), plans=GivenPlans(plans)))
        for i, data in enumerate(files):
            image = pillow(data).crop((i, call, i + 40, call + 30))
            image = np.asarray(
                image.resize((24, 30), Image.BILINEAR).resize((24, 16), Image.BILINEAR)
            )
            wanted.append(image[:, ::-1] if i % 2 else image)
    if door == "run":
        results = list(engine.run(requests))
    else:
        results = [engine.run_now([request])[0] for request in requests]
    assert_array_equal(np.concatenate([result.batch["image"] for result in results]), wanted)


def test_a_given_plan_is_checked():
    engine, sources = Engine(IMAGES, [FollowPlans()]), GivenSources([encoded(photo(20, 20))] * 3)
    plans = [[(Change.CROP, (15, 0, 10, 10))], [(Change.FLIP, (1,))] * (MOST_CALLS + 1), []]
    (result,) = engine.run_now([request_for(sources, range(3), plans=GivenPlans(plans))])
    assert [error.key for error in result.errors] == ["image 0", "image 1"]
    assert result.batch["index"].tolist() == [2]
    with pytest.raises(fl.ConfigError, match="one plan for each view"):
        engine.run_now([request_for(sources, range(3), plans=GivenPlans(plans[:2]))])
    with pytest.raises(fl.ConfigError, match="its own sources"):
        engine.run_now([request_for(None, [0])])


@dataclass(frozen=True, repr=False)
class ToRequestedSize(T.Transform):
    def build(self, builder):
        builder.add(self, _plan_requested_size)


@entry
def _plan_requested_size(plan_at, settings, key):
    plan = record(plan_at, PLAN, 0)
    if plan.batch_width:
        resize(plan, plan.batch_width, plan.batch_height, BILINEAR)
    return 0


def test_a_request_fixes_the_size_of_its_batch():
    images = [photo(40, 60), photo(30, 50, seed=1)]
    dataset, sizes = fl.open(images), [(8, 12), (12, 8), (8, 12), (5, 5)] * 20
    requests = [request_for(None, [0, 1], size=size) for size in sizes]
    results = Engine(dataset, [ToRequestedSize()], layout="HWC").run(requests)
    for size, result in zip(sizes, results, strict=True):
        (wanted,) = fl.Loader(dataset, [T.Resize(size)], 2, layout="HWC")
        assert_array_equal(result.batch["image"], wanted["image"])
    (padded,) = Engine(dataset, [T.PadBatch()]).run([request_for(None, [0, 1], size=(41, 64))])
    assert padded.batch["image"].shape == (2, 3, 41, 64)
    for steps in ([T.Resize((9, 9))], [T.PadBatch()]):
        with pytest.raises(MixedSizes, match="was to be 12x8"):
            list(Engine(dataset, steps).run(requests[:1]))


@dataclass(frozen=True, repr=False)
class CropBySourceNumber(T.Transform):
    def build(self, builder):
        builder.add(self, _plan_by_source)


@entry
def _plan_by_source(plan_at, settings, key):
    plan = record(plan_at, PLAN, 0)
    crop(plan, plan.source, key & 1, 4, 4)
    return 0


def test_a_row_has_several_sources_that_share_its_key_and_fail_together():
    images = [noise(9, 9, seed=i) for i in range(5)]
    files = [*(encoded(image, "PNG") for image in images), b"not an image"]
    dataset = fl.open(list(zip(files, range(6), strict=True)))
    indices = [[0, 1, 2], [3, 5, 4], [4, 4, 0]]
    (result,) = Engine(dataset, [CropBySourceNumber()], layout="HWC").run(
        [request_for(None, indices)]
    )
    assert [error.index for error in result.errors] == [5]
    assert result.batch["index"].tolist() == result.batch["label"].tolist() == indices[::2]
    for row, made in zip(indices[::2], result.batch["image"].reshape(2, 3, 4, 4, 3), strict=True):
        crops = [[images[i][top : top + 4, k : k + 4] for k, i in enumerate(row)] for top in (0, 1)]
        assert any(np.array_equal(made, crop) for crop in crops)


def test_every_layer_of_a_schema_follows_the_image():
    schema = Schema((IMAGE, MASK, Layer("instances", holds_ids=True)))
    images, masks = noise(60, 20, 3).reshape(2, 30, 20, 3), noise(60, 20, 1).reshape(2, 30, 20, 1)
    sources = GivenSources(images, masks, masks.astype(np.int32) + 1000)
    steps = [T.RandomResizedCrop(9), T.RandomHorizontalFlip(), T.RandomCrop(7)]
    (result,) = Engine(schema, steps).run_now([request_for(sources, [0, 1])])
    assert result.batch["mask"].std() > 0
    assert_array_equal(result.batch["instances"], result.batch["mask"] + 1000)
    with pytest.raises(fl.ConfigError, match="cannot follow"):
        Engine(schema, [lambda image: image])


def test_a_batch_too_large_for_the_machine_is_refused_before_a_python_step_runs(monkeypatch):
    monkeypatch.setattr("feedline.runtime.batches.machine_bytes", lambda: 40_000)
    seen = []
    steps = [T.Lambda(lambda image: seen.append(image) or image), T.Resize((64, 64))]
    sources = GivenSources(np.zeros((4, 8, 8, 3), np.uint8))
    with pytest.raises(fl.ConfigError, match="Lower batch_size"):
        Engine(IMAGES, steps).run_now([request_for(sources, range(4))])
    assert not seen


def test_given_files_outlive_the_callers_list():
    files = [encoded(photo(40, 50))]
    wanted, size = np.asarray(pillow(files[0])), len(files[0])
    sources = GivenSources(files)
    files.clear()
    files.extend(b"\1" * size for _ in range(50))  # One of these would take the freed memory.
    (result,) = Engine(IMAGES, [], layout="HWC").run_now([request_for(sources, [0])])
    assert_array_equal(result.batch["image"], [wanted])
