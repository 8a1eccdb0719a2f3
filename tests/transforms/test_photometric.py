import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics import oracle
from feedline.plan.operations import ADJUSTMENT, DECLARATIONS, PERMUTATION, PERMUTE_CHANNELS
from tests.support.drawn import images_of, pipeline_of
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened

v2 = pytest.importorskip("torchvision.transforms.v2")
pytestmark = [pytest.mark.simd, pytest.mark.usefixtures("pillow_12")]

FACTORS = [f"{name}_factor" for name in ("brightness", "contrast", "saturation", "hue")]


def params_of(operations):
    """What was drawn, in the form that torchvision's `make_params` gives."""
    params = dict.fromkeys([*FACTORS, "channel_permutation"]) | {"contrast_before": True}
    for operation in operations[1:]:
        name = DECLARATIONS[operation["kind"]].name
        if operation["kind"] == PERMUTE_CHANNELS:
            params["channel_permutation"] = operation.view(PERMUTATION)["order"][:3].tolist()
            continue
        if name == "contrast":
            params["contrast_before"] = params["saturation_factor"] is params["hue_factor"] is None
        params[f"{name}_factor"] = float(operation.view(ADJUSTMENT)["amount"])
    return params


def test_distortion_equals_torchvision_given_the_same_draws():
    data, step = encoded(photo(45, 67)), T.RandomPhotometricDistort()
    pipeline = pipeline_of([step])
    for key, got in enumerate(images_of([data] * 60, [step])):
        params = params_of(pipeline.draw(0, 45, 67, key)[1])
        want = np.asarray(v2.RandomPhotometricDistort().transform(opened(data), params))
        # A hue can be a level from Pillow's, and a contrast after it can make that two.
        assert_allclose(got, want, atol=0 if params["hue_factor"] is None else 2)


def test_distortion_draws_as_torchvision_does():
    pipeline = pipeline_of([T.RandomPhotometricDistort(p=0.6)])
    drawn = [params_of(pipeline.draw(0, 8, 8, key)[1]) for key in range(2000)]
    theirs = v2.RandomPhotometricDistort()
    for name in FACTORS:
        factors = [params[name] for params in drawn if params[name] is not None]
        low, high = getattr(theirs, name.removesuffix("_factor"))
        assert len(factors) == pytest.approx(1200, abs=80)
        shares = (np.quantile(factors, (0, 0.5, 1)) - low) / (high - low)
        assert_allclose(shares, (0, 0.5, 1), atol=0.05)
    telling = [params for params in drawn if params["contrast_factor"] and params["hue_factor"]]
    assert np.mean([params["contrast_before"] for params in telling]) == pytest.approx(
        0.5, abs=0.07
    )
    permuted = [params["channel_permutation"] is not None for params in drawn]
    assert np.mean(permuted) == pytest.approx(0.6 * 5 / 6, abs=0.04)


@pytest.mark.parametrize("before", [[], [T.ToDtype("float32")]], ids=["bytes", "floats"])
def test_every_permutation_is_as_likely_and_alpha_stays_last(before):
    source, steps = noise(5, 40, 4), [T.Decode(channels=4), *before, T.RandomChannelPermutation()]
    orders = [(*order, 3) for order in itertools.permutations(range(3))]
    images = images_of([source] * 300, steps)
    counts = Counter(o for image in images for o in orders if np.array_equal(image, source[..., o]))
    assert counts.total() == 300
    assert min(counts[order] for order in orders) > 30
    for key in range(6):
        operations = pipeline_of(steps).draw(0, 5, 40, key)[1]
        assert_array_equal(oracle.replay(source, operations), images[key])


@pytest.mark.parametrize("wrong", [{"hue": (-0.6, 0)}, {"contrast": (2, 1)}, {"p": 2}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(fl.ConfigError, match=next(iter(wrong))):
        T.RandomPhotometricDistort(**wrong)
