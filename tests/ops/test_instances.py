"""Instance masks, against pycocotools and against looking up each pixel's centre."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from feedline.ops.instances import draw_instances
from tests.support.guarded import guarded
from tests.support.objects import with_objects

coco = pytest.importorskip("pycocotools.mask")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

IDENTITY = np.eye(2, 3)
EVERYWHERE = np.array([-np.inf, -np.inf, np.inf, np.inf])


def objects_of(segmentations, size):
    row = {"boxes": [[0, 0, 1, 1]] * len(segmentations), "segmentation": segmentations}
    dataset = with_objects(np.zeros((1, *size, 3), np.uint8), [row | {"size": size}])
    return dataset.source.objects(np.array([0]))


def drawn(objects, size, matrix=IDENTITY, visible=EVERYWHERE, **options):
    masks = np.full((len(objects.boxes), *size), 7, np.uint8)
    draw_instances(masks, objects, matrix, visible, **options)
    return masks


def by_pycocotools(polygons, size):
    return coco.decode(coco.merge(coco.frPyObjects(polygons, *size)))


def random_polygons(rng, size):
    """They cross themselves and the image's edges, and some corners lie on ties."""
    shapes = [(rng.integers(3, 9), 2) for _ in range(rng.integers(1, 4))]
    reach, grid = rng.choice([0.1, 0.6, 2]) * max(size), rng.choice([1, 2, 10, 100])
    places = [rng.uniform(0, size[::-1]) + rng.uniform(-reach, reach, shape) for shape in shapes]
    return [np.float32(np.round(points * grid) / grid).ravel().tolist() for points in places]


def run_lengths_of(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}


def random_masks(rng, size):
    blobs = [by_pycocotools(random_polygons(rng, size), size) for _ in range(6)]
    return np.uint8([*blobs, rng.random(size) < 0.5, np.ones(size), np.zeros(size)])


def random_matrix(rng, size):
    matrix = rng.uniform(-1.5, 1.5, (2, 2)) * rng.choice(
        [np.eye(2), 1 - np.eye(2), np.ones((2, 2))]
    )
    centre = np.array(size[::-1]) / 2
    return np.column_stack([matrix, centre - matrix @ centre + rng.uniform(-5, 5, 2)])


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (33, 31), (90, 130)])
def test_polygons_equal_pycocotools(size):
    rng = np.random.default_rng(size)
    segmentations = [random_polygons(rng, size) for _ in range(400)]
    want = [by_pycocotools(polygons, size) for polygons in segmentations]
    assert_array_equal(drawn(objects_of(segmentations, size), size), want)


def test_moved_polygons_equal_pycocotools_of_the_moved_corners():
    rng, size = np.random.default_rng(0), (50, 70)
    objects = objects_of([random_polygons(rng, size)[:1] for _ in range(100)], size)
    matrices = np.array([random_matrix(rng, size) for _ in range(100)])
    got = drawn(objects, (60, 45), matrices, np.array([3.2, 4.6, 40, 51]))
    polygons = np.split(objects.points, objects.point_starts[1:-1])
    for mask, matrix, points in zip(got, matrices, polygons, strict=True):
        want = by_pycocotools([(points @ matrix[:, :2].T + matrix[:, 2]).ravel()], (60, 45))
        assert_array_equal(mask, np.pad(want[5:51, 3:40], ((5, 9), (3, 5))))


@pytest.mark.parametrize("size", [(1, 9), (9, 1), (40, 67)])
def test_run_lengths_equal_pycocotools(size):
    encoded = [run_lengths_of(mask) for mask in random_masks(np.random.default_rng(size), size)]
    want = [coco.decode(coco.frPyObjects(runs, *size)) for runs in encoded]
    assert_array_equal(drawn(objects_of(encoded, size), size), want)


@pytest.mark.parametrize("seed", range(12))
def test_moved_run_lengths_take_the_source_under_each_centre(seed):
    rng, size = np.random.default_rng(seed), (40, 50)
    sources, matrix = random_masks(rng, size), random_matrix(rng, size)
    kept = np.array([5, 8, 44, 30] if matrix[0, 1] else [0, 0, 50, 40])
    objects = objects_of([run_lengths_of(mask) for mask in sources], size)
    centres = np.dstack(np.meshgrid(np.arange(61), np.arange(47))) + 0.5
    places = np.floor((centres - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T).astype(int)
    inside = ((places >= kept[:2]) & (places < kept[2:])).all(axis=2)
    want = sources[:, places[..., 1] % 40, places[..., 0] % 50] * inside
    assert_array_equal(drawn(objects, (47, 61), matrix, kept=kept), want)


def test_objects_can_share_a_plane_and_later_ones_lie_on_top():
    squares = [[[x, 0, x + 4, 0, x + 4, 2, x, 2]] for x in (0, 2, 3)]
    masks = np.ones((2, 2, 8), np.uint8)
    where = {"planes": np.array([1, 1, 0]), "values": np.array([1, 2, 9])}
    draw_instances(masks, objects_of(squares, (2, 8)), IDENTITY, EVERYWHERE, **where)
    assert masks[:, 1].tolist() == [[0, 0, 0, 9, 9, 9, 9, 0], [1, 1, 2, 2, 2, 2, 0, 0]]
    with pytest.raises(IndexError):
        draw_instances(masks, objects_of(squares, (2, 8)), IDENTITY, EVERYWHERE)


def test_each_array_can_have_its_own_size():
    rng, shapes = np.random.default_rng(0), [(2, 30, 9), (0, 5, 5), (3, 8, 50)]
    segmentations = [random_polygons(rng, (20, 20)) for _ in range(5)]
    arrays = [np.ones(shape, np.uint8) for shape in shapes]
    draw_instances(arrays, objects_of(segmentations, (20, 20)), IDENTITY, EVERYWHERE)
    for mask, polygons in zip([*arrays[0], *arrays[2]], segmentations, strict=True):
        assert_array_equal(mask, by_pycocotools(polygons, mask.shape))


@pytest.mark.parametrize("scale", [1, 1e9, 1e300, 0, np.nan, np.inf])
def test_far_places_stay_in_bounds(scale):
    size, far = (9, 37), 1e6
    shapes = [[[-far, -far, far, -far, 1, far]], run_lengths_of(np.ones(size, np.uint8))]
    objects = objects_of(shapes, size)
    masks = guarded(2 * 9 * 37).reshape(2, *size)
    for matrix in ([[scale, 0, 0], [0, scale, 0]], [[1, scale, 0], [-scale, 1, 0]]):
        draw_instances(masks, objects, np.array(matrix), EVERYWHERE, clear=False)
    assert masks.max() <= 1
    assert masks.all() or scale != 1
