import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.plan.operations import WARP
from tests.support.images import noise
from tests.support.loading import pipeline_of, through

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
F = v2.functional
pytestmark = pytest.mark.simd

FILTERS = ["nearest", "bilinear", "bicubic"]
FILL = (9, 200, 77)
SIZES = [(37, 50), (64, 64), (1, 1), (3, 70)]
AFFINES = [
    {"angle": 21.5, "scale": 1.0, "shear": (0, 0)},
    {"angle": -130, "scale": 0.6, "shear": (12, -7)},
    {"angle": 0, "scale": 1.3, "shear": (0, 0)},
    {"angle": 0, "scale": 0.8, "shear": (0, 0), "center": (3, 4)},
    {"angle": 0, "scale": 1.0, "shear": (17, 0)},
    {"angle": 0, "scale": 1.0, "shear": (0, -33), "center": (0, 0)},
]


def fixed_affine(angle, scale, shear, **options):
    shears = shear[0], shear[0], shear[1], shear[1]
    return T.RandomAffine((angle, angle), None, (scale, scale), shears, **options)


def assert_like_pillow(got, want, filter):
    """Nearest is exact. Pillow interpolates in doubles, so a rare value truncates otherwise."""
    difference = abs(got.astype(int) - np.asarray(want))
    assert difference.max() <= (filter != "nearest")
    assert np.count_nonzero(difference) <= 2 + 0.01 * difference.size


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("expand", [False, True])
def test_rotation_matches_torchvision(filter, expand):
    mode = v2.InterpolationMode(filter)
    for size in SIZES:
        image = noise(*size)
        for angle, centre in [(0, None), (33.3, None), (-90, None), (180, None), (200, (5, 7.5))]:
            step = T.RandomRotation((angle, angle), mode, expand, centre, FILL)
            want = F.rotate(Image.fromarray(image), angle, mode, expand, centre, FILL)
            assert_like_pillow(through(image, [step]), want, filter)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("given", AFFINES)
def test_affine_matches_torchvision(filter, given):
    options = {"interpolation": v2.InterpolationMode(filter), "fill": FILL}
    for size in SIZES:
        image = noise(*size)
        want = F.affine(Image.fromarray(image), translate=(0, 0), **given, **options)
        assert_like_pillow(through(image, [fixed_affine(**given, **options)]), want, filter)


@pytest.mark.parametrize(("scale", "centre"), [(0.8, (7, 12)), (2.0, (10, 10)), (0.5, None)])
def test_places_on_the_edge_fall_on_torchvisions_side(scale, centre):
    given = {"angle": 0, "scale": scale, "shear": (45, 0), "center": centre}
    mode = v2.InterpolationMode.BILINEAR
    for size in SIZES:
        want = F.affine(
            Image.fromarray(noise(*size)), translate=(0, 0), **given, interpolation=mode
        )
        got = through(noise(*size), [fixed_affine(**given, interpolation=mode)])
        assert_allclose(got.astype(int), want, atol=1)


@pytest.mark.parametrize("filter", FILTERS)
def test_floats_take_the_same_geometry(filter):
    image, mode = noise(37, 50), v2.InterpolationMode(filter)
    for given in AFFINES[1::2]:
        got = through(image, [T.ToDtype("float32"), fixed_affine(**given, interpolation=mode)])
        plane = Image.fromarray(image[:, :, 1].astype(np.float32))
        want = F.affine(plane, translate=(0, 0), **given, interpolation=mode)
        assert_allclose(got[:, :, 1], want, atol=1e-3)


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_alpha(channels):
    image = noise(30, 41, channels) | 128
    steps = [T.Decode(channels=channels), T.RandomRotation((25, 25), "bilinear")]
    want = Image.fromarray(image.squeeze()).rotate(25, Image.Resampling.BILINEAR)
    # A level of premultiplied colour is two levels when alpha is a half.
    assert_allclose(through(image, steps).squeeze(), want, atol=1 if channels == 1 else 3)


@pytest.mark.parametrize("mask_fill", [255, -100])
def test_masks_follow_by_the_nearest_value(tmp_path, mask_fill):
    mask = noise(37, 50, channels=0) % 20
    for name, pixels in (("images", noise(37, 50)), ("masks", mask)):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "a.png")
    data = fl.open(tmp_path / "images", mask=tmp_path / "masks")
    turn = T.RandomRotation((40, 40), "bicubic", expand=True, mask_fill=mask_fill)
    (batch,) = fl.Loader(data, [T.RandomHorizontalFlip(1), turn], 1)
    ids = Image.fromarray(mask[:, ::-1].astype(np.int32))
    assert_array_equal(batch["mask"][0], ids.rotate(40, expand=True, fillcolor=mask_fill))


def test_matrices_are_distributed_as_torchvisions():
    stats = pytest.importorskip("scipy.stats")
    given = 30, (0.1, 0.3), (0.7, 1.2), (-5, 15, 0, 20)
    pipeline, theirs = pipeline_of([T.RandomAffine(*given)]), v2.RandomAffine(*given)
    ours = [pipeline.draw(0, 60, 90, key)[1].view(WARP)[-1]["matrix"] for key in range(1500)]
    torch.manual_seed(0)
    draws = [theirs.make_params([Image.new("L", (90, 60))]) for _ in range(1500)]
    wanted = [F._geometry._get_inverse_affine_matrix((45, 30), **draw) for draw in draws]
    assert stats.ks_2samp(ours, wanted).pvalue.min() > 1e-3


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandomRotation(-5),
        lambda: T.RandomRotation(5, "lanczos"),
        lambda: T.RandomRotation(5, center=3),
        lambda: T.RandomAffine(0, translate=(0.1, 2)),
        lambda: T.RandomAffine(0, scale=(0, 1)),
        lambda: T.RandomAffine(0, shear=(1, 2, 3)),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()


@pytest.mark.parametrize("filter", FILTERS)
def test_extreme_warps_give_only_the_image_or_the_fill(filter):
    for size in [(2, 200_001), (33, 31)]:
        image = np.full((*size, 3), 200, np.uint8)
        for given in [(0, 1e-6, (0, 0)), (45, 1e6, (0, 0)), (0, 1, (90, 0)), (10, 1, (0, 90))]:
            got = through(image, [fixed_affine(*given, interpolation=filter, fill=7)])
            assert np.isin(got, (7, 200)).all()
