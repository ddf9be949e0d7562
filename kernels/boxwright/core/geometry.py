"""The geometry of boxes, and their overlaps. `csrc/common/overlaps.h` has the same overlaps in C++."""

from typing import Literal

import numpy as np

from boxwright.core.tensors import Array


def ious(a: Array, b: Array) -> Array:
    """Return the IoUs of two sets of `[4, ...]` boxes, which broadcast. A box with no area has 0 with every other."""
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    shared = width * height
    unions = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.where((width > 0) & (shared > 0), shared / unions, 0)


Overlap = Literal["iou", "ios", "probiou"]


def to_center_form(shapes: Array) -> Array:
    """Return `[5, K]`: each centre's x and y, half the width, half the height, and the angle."""
    low, high = shapes[:2].astype(np.float64), shapes[2:4]
    return np.concatenate(
        [(low + high) / 2, (high - low) / 2, shapes[4:] if len(shapes) > 4 else np.zeros_like(low[:1])]
    )


def rotate_centers(boxes: Array, points: Array, angles: Array) -> Array:
    """Move the centres of `[4, K]` boxes round `[2, K]` points. A box whose angle is not finite is not either."""
    (across, down), turns = to_center_form(boxes)[:2] - points, angles.astype(np.float64)
    cos, sin = np.cos(turns), np.sin(turns)
    moved: Array = boxes + np.array(
        [across * cos - down * sin - across, across * sin + down * cos - down] * 2, boxes.dtype
    )
    return moved


def measure_overlaps(overlap: Overlap, some: Array, others: Array) -> Array:
    """Return the `[K]` overlaps of pairs of shapes. One with no area overlaps nothing."""
    a, b = to_center_form(some), to_center_form(others)
    areas, has_sides = 4 * np.array([a[2] * a[3], b[2] * b[3]]), (np.minimum(a[2:4], b[2:4]) > 0).all(axis=0)
    if overlap == "probiou":
        measured = _probiou(a, b, areas)
    else:
        small, large = np.where(areas[0] <= areas[1], [a, b], [b, a])
        shared = _shared_area(small, large, areas.min(axis=0))
        whole = areas.min(axis=0) if overlap == "ios" else np.maximum(areas[0] + areas[1] - shared, shared)
        measured = np.where(shared > 0, shared / whole, 0)
    return np.where(has_sides, measured, 0).astype(some.dtype)


def _shared_area(small: Array, large: Array, most: Array) -> Array:
    """Seen from the smaller box, which is then upright, press the larger one's outline into it and take its area.

    That has no special case for shared edges or corners, and no list of crossings to sort.
    """
    cos, sin, turn, (across, down) = np.cos(small[4]), np.sin(small[4]), large[4] - small[4], large[:2] - small[:2]
    along, aside = np.array([[[-1], [1], [1], [-1]], [[-1], [-1], [1], [1]]]) * large[2:4, None]
    xs = across * cos + down * sin + along * np.cos(turn) - aside * np.sin(turn)
    ys = down * cos - across * sin + along * np.sin(turn) + aside * np.cos(turn)
    area = _edge_areas(xs, ys, np.roll(xs, -1, axis=0), np.roll(ys, -1, axis=0), small[2], small[3]).sum(axis=0)
    return np.where(area > 1e-12 * most, np.minimum(area, most), 0)  # what is less is rounding


def _edge_areas(x0: Array, y0: Array, x1: Array, y1: Array, width: Array, height: Array) -> Array:
    """Return the integral of x by y along each edge, with both held within the half sides `width` and `height`."""
    top, bottom = y0.clip(-height, height), y1.clip(-height, height)
    ends = x0 + (x1 - x0) * ((np.array([top, bottom]) - y0) / (y1 - y0))
    least, most = ends.min(axis=0), ends.max(axis=0)
    low, high = least.clip(-width, width), most.clip(-width, width)
    before, after = (np.minimum(most, -width) - least).clip(0), (most - np.maximum(least, width)).clip(0)
    length = before + after + (high - low)
    mean = np.where(length > 0, (width * (after - before) + (high - low) * (high + low) / 2) / length, low)
    return np.where(top == bottom, 0, (bottom - top) * mean)


def _spread(centered: Array) -> Array:
    """Return the variances in x and y, and the covariance, of points that are spread evenly over each shape."""
    (along, across), cos, sin = centered[2:4] ** 2 / 3, np.cos(centered[4]), np.sin(centered[4])
    return np.array(
        [along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos, (along - across) * cos * sin]
    )


def _probiou(a: Array, b: Array, areas: Array) -> Array:
    """Return one less the Hellinger distance of two Gaussians with those spreads, by way of Bhattacharyya's."""
    (xx, yy, xy), (x, y) = _spread(a) + _spread(b), b[:2] - a[:2]
    det = xx * yy - xy * xy
    distance = (yy * x * x - 2 * xy * x * y + xx * y * y) / det / 4 + np.log(36 * det / (areas[0] * areas[1])) / 2
    alike = 1 - np.sqrt(1 - np.exp(-np.maximum(distance, 1e-7)) + 1e-7)
    return np.where((det > 0) & (distance < 100), np.maximum(alike, 0), 0)


def find_half_hulls(centered: Array) -> Array:
    """Return `[2, K]`: half the width and the height of each shape's axis-aligned hull."""
    halves: Array = centered[2:4] * np.abs(np.cos(centered[4])) + centered[3:1:-1] * np.abs(np.sin(centered[4]))
    return halves


def find_reach(overlap: Overlap, threshold: float, shapes: Array) -> Array:
    """Return `[4, K]` upright bounds that two shapes' must share some of, if their overlap is above `threshold`.

    For `probiou`, the distance along x alone is at least `x^2 / (4 * (xx1 + xx2))`, and likewise along y.
    """
    centered = to_center_form(shapes)
    if overlap == "probiou":
        halves = 2 * np.sqrt((max(-np.log(1 + 1e-7 - (1 - threshold) ** 2), 0) + 1e-5) * _spread(centered)[:2])
    else:
        halves = np.abs(find_half_hulls(centered))
    halves += 1e-6 * (halves + np.abs(centered[:2]))
    return np.concatenate([centered[:2] - halves, centered[:2] + halves])
