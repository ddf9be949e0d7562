"""Random heads with masks, keypoints or angles, and what they mean, worked out the slow and obvious way."""

import math

import numpy as np

from tests.support.export_samples import GRIDS, SIZE
from tests.support.reference import sigmoid

CLASSES = 3
EXTRAS = {"seg": 32, "pose": 51, "obb": 1}
CELLS = [(x, y, 64 // height) for height, width in GRIDS for y in range(height) for x in range(width)]


def spec_of(model, task, **more):
    return {"preset": f"{model}-{task}", "input_size": SIZE, "num_classes": CLASSES, **more}


def raw_heads(model, task, seed=0):
    """For each level, distances, class logits and extras; and then any prototypes."""
    random = np.random.default_rng(seed)
    heads = []
    for grid in GRIDS:
        codes = (
            random.uniform(0.3, 2, (2, 4, *grid))
            if model == "yolo26"
            else random.normal(-np.arange(64)[:, None, None] % 16, 1, (2, 64, *grid))
        )
        heads += [codes, random.normal(-4, 1.5, (2, CLASSES, *grid)), random.normal(0, 1, (2, EXTRAS[task], *grid))]
    if task == "seg":
        heads.append(random.normal(0, 1, (2, 32, 16, 24)))
    return [head.astype("f4") for head in heads]


def decode_row(model, task, cell, values):
    """What the graph's own decoding makes of one cell: the center, the size, the scores and the extras."""
    x, y, stride = cell
    bins = 1 if model == "yolo26" else 16
    codes, logits, extras = np.split(values.astype("f8"), [4 * bins, 4 * bins + CLASSES])
    weights = np.exp(codes.reshape(4, bins))
    left, top, right, bottom = codes if bins == 1 else weights @ np.arange(bins) / weights.sum(axis=1)
    shift = complex(right - left, bottom - top) / 2
    if task == "obb":
        extras[0] = extras[0] if model == "yolo26" else (sigmoid(extras[0]) - 0.25) * math.pi
        shift *= complex(math.cos(extras[0]), math.sin(extras[0]))
    if task == "pose":
        for point in extras.reshape(-1, 3):
            point[:2] = (
                np.add([x, y], 0.5 + point[:2]) if model == "yolo26" else np.add([x, y], 2 * point[:2])
            ) * stride
            point[2] = sigmoid(point[2])
    box = np.multiply([x + 0.5 + shift.real, y + 0.5 + shift.imag, left + right, top + bottom], stride)
    return [*box, *map(sigmoid, logits), *extras]


def decoded_heads(model, task, heads):
    """The same model's decoded export."""
    cells = np.dstack(
        [np.hstack(heads[first : first + 3]).reshape(2, -1, math.prod(heads[first].shape[2:])) for first in (0, 3, 6)]
    )
    rows = [[decode_row(model, task, *pair) for pair in zip(CELLS, image.T, strict=True)] for image in cells]
    return [np.float32(rows).transpose(0, 2, 1), *heads[9:]]


def finished_heads(task, decoded, kept):
    """The end-to-end export that holds those rows of the first image."""
    rows = decoded[0][0].T[kept]
    box, scores, extras = np.split(rows, [4, 4 + CLASSES], axis=1)
    box = box if task == "obb" else np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2])
    return [
        np.column_stack([box, scores.max(axis=1), scores.argmax(axis=1), extras]).astype("f4")[None],
        *(head[:1] for head in decoded[1:]),
    ]


def obvious_mask(coefficients, prototypes, box, transform, size):
    """Each pixel's logit, read bilinearly, with minus infinity outside the box. `transform` has scales and pads."""
    logits = np.tensordot(coefficients.astype("f8"), prototypes, 1)
    shares = []
    for pixels, scale, pad, side, cells in zip(
        size, transform[1::-1], transform[:1:-1], SIZE.values(), logits.shape, strict=True
    ):
        places = ((np.arange(pixels) + 0.5) * scale + pad) * cells / side - 0.5
        shares.append((1 - np.abs(places.clip(0, cells - 1)[:, None] - np.arange(cells))).clip(0))
    ys, xs = np.mgrid[: size[0], : size[1]]
    return np.where(
        (box[0] <= xs) & (xs < box[2]) & (box[1] <= ys) & (ys < box[3]), shares[0] @ logits @ shares[1].T, -np.inf
    )


def assert_same_shapes(got, wanted, tolerance=1e-3):
    for found, expected in zip(got, wanted, strict=True):
        assert len(found) == len(expected) > 0
        for name in ("boxes", "scores", "class_ids", "keypoints", "keypoint_scores", "rotated_boxes"):
            if getattr(expected, name) is None:
                assert getattr(found, name) is None
            else:
                np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=tolerance, err_msg=name)
        if expected.masks is not None:
            assert (np.asarray(found.masks) != np.asarray(expected.masks)).sum() <= (2 if tolerance else 0)
