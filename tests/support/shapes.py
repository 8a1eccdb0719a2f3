"""Images of flat rectangles, whose colours show where each object is."""

import numpy as np

from tests.support.images import encoded
from tests.support.objects import with_objects

LEFT_THEN_RIGHT = 1, 0


def colour_of(label):
    return 200, label + 1, 7


def drawn_image(rng, first_label):
    """Up to four rectangles that do not touch, with a keypoint near each one's left and right."""
    height, width = rng.integers(80, 140, 2).tolist()
    image, boxes = np.zeros((height, width, 3), np.uint8), []
    for cell in rng.permutation(4)[: rng.integers(0, 5)]:
        corner = np.array([cell % 2 * (width // 2), cell // 2 * (height // 2)])
        start = corner + rng.integers(0, 12, 2)
        left, top, right, bottom = *start.tolist(), *(start + rng.integers(16, 28, 2)).tolist()
        image[top:bottom, left:right] = colour_of(first_label + len(boxes))
        boxes.append([left, top, right, bottom])
    return image, {
        "boxes": boxes,
        "labels": [first_label + i for i in range(len(boxes))],
        "keypoints": [[[x0 + 5, y0 + 5, 2], [x1 - 5, y0 + 5, 1]] for x0, y0, x1, _ in boxes],
        "segmentation": [[[x0, y0, x1, y0, x1, y1, x0, y1]] for x0, y0, x1, y1 in boxes],
        "size": (height, width),
    }


def drawn_shapes(rng, count, files=lambda images: images):
    """Object `i` of image `n` has the label `4 * n + i`."""
    images, objects = zip(*[drawn_image(rng, 4 * n) for n in range(count)], strict=True)
    encodings = files([encoded(image, "PNG") for image in images])
    return with_objects(encodings, objects, flip_order=LEFT_THEN_RIGHT)


def assert_on_their_pixels(image, objects, slack=1.0, boxes_are_tight=True):
    """Takes an [H, W, 3] image that was resampled by the nearest value. Returns how many it saw."""
    labels = np.where(image[..., 0] == 200, image[..., 1].astype(int) - 1, -1)
    for label in np.unique(labels[labels >= 0]):
        assert label in objects["labels"] or (labels == label).sum() < 40, "an object was lost"
    seen = 0
    for i, label in enumerate(objects["labels"]):
        if np.count_nonzero(objects["labels"] == label) > 1:  # A mosaic may hold an image twice.
            continue
        ys, xs = np.nonzero(labels == label)
        box, mask = objects["boxes"][i], objects["masks"][i]
        assert mask.shape == labels.shape
        outline = 2 * (box[2:] - box[:2]).sum()
        assert (mask != (labels == label)).sum() <= 0.6 * slack * outline + 2
        if len(xs):
            seen += 1
            spare = ([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] - box) * [1, 1, -1, -1]
            assert spare.min() >= -slack
            assert not boxes_are_tight or spare.max() <= slack
        for x, y, visibility in objects["keypoints"][i]:
            around = labels[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2]
            assert label in around if visibility else x == y == 0
    return seen
