"""The demo's scene: a picture, and the heads that a good YOLOv3 would give for it."""

import itertools
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from boxwright.core.images import ImageTransform
from boxwright.core.tensors import Array
from boxwright.specs.families import YoloV3
from boxwright.specs.families.common import OBJECTNESS

WIDTH, HEIGHT = 720, 420
THINGS = (  # x1, y1, x2, y2
    ("house", (60, 140, 260, 335)),
    ("tree", (300, 150, 400, 330)),
    ("tree", (615, 200, 690, 335)),
    ("car", (410, 310, 590, 390)),
    ("sun", (560, 40, 650, 130)),
)

Part = tuple[Callable[..., None], str, tuple[float, ...]]
_Pen = ImageDraw.ImageDraw
_PARTS: dict[str, list[Part]] = {  # x, y, x, y, ... in fractions of the thing's box
    "house": [
        (_Pen.rectangle, "#f6e3c5", (0.08, 0.4, 0.92, 1)),
        (_Pen.polygon, "#b5533c", (0, 0.42, 0.5, 0, 1, 0.42)),
        (_Pen.rectangle, "#6d4c41", (0.2, 0.62, 0.42, 1)),
        (_Pen.rectangle, "#8ecae6", (0.55, 0.56, 0.8, 0.8)),
    ],
    "tree": [(_Pen.rectangle, "#795548", (0.42, 0.6, 0.58, 1)), (_Pen.ellipse, "#3f8f4a", (0, 0, 1, 0.72))],
    "car": [
        (
            _Pen.polygon,
            "#e0a030",
            (0, 0.8, 0, 0.42, 0.18, 0.36, 0.3, 0, 0.68, 0, 0.82, 0.36, 1, 0.46, 1, 0.8),
        ),
        (_Pen.polygon, "#d9f0fa", (0.25, 0.36, 0.33, 0.1, 0.65, 0.1, 0.75, 0.36)),
        (_Pen.ellipse, "#263238", (0.13, 0.6, 0.31, 1)),
        (_Pen.ellipse, "#263238", (0.69, 0.6, 0.87, 1)),
    ],
    "sun": [(_Pen.ellipse, "#ffd54f", (0, 0, 1, 1))],
}
LABELS = tuple(_PARTS)


def paint() -> Image.Image:
    zoom = 3  # Pillow does not smooth edges, but shrinking does
    picture = Image.new("RGB", (WIDTH * zoom, HEIGHT * zoom), "#cfe8f7")
    pen = ImageDraw.Draw(picture)
    for top, color in ((300, "#9ccc7a"), (360, "#9aa5ab")):
        pen.rectangle((0, top * zoom, *picture.size), color)
    for label, (x1, y1, x2, y2) in THINGS:
        for shape, color, fractions in _PARTS[label]:
            points = np.reshape(fractions, (-1, 2)) * (x2 - x1, y2 - y1) + (x1, y1)
            shape(pen, (points * zoom).ravel().tolist(), fill=color)
    return picture.reduce(zoom)


def encode(spec: YoloV3, fit: ImageTransform) -> list[Array]:
    """Background noise, in which every anchor of about the right shape sees each thing, none of them exactly."""
    random = np.random.default_rng(0)
    heads = [
        random.normal(-7, 1, (head.anchors or 1, head.depth, *(head.grid or ()))) for head in spec.head_layout.heads
    ]
    levels = zip(heads, spec.strides, spec.anchors, strict=True)
    for (label, box), (head, stride, anchors) in itertools.product(THINGS, levels):
        low, high = np.reshape(box, (2, 2)) * (fit.scale_x, fit.scale_y) + (fit.pad_left, fit.pad_top)
        cell, within = np.divmod((low + high) / 2 / stride, 1)
        within = within.clip(0.01, 0.99)
        for logits, anchor in zip(head[:, :, int(cell[1]), int(cell[0])], anchors, strict=True):
            sizes = np.log((high - low) / anchor)
            if (misfit := np.abs(sizes).max()) < 1:
                logits[:OBJECTNESS] = random.normal([*np.log(within / (1 - within)), *sizes], 0.02 * misfit)
                logits[OBJECTNESS] = 4 - 4 * misfit
                logits[OBJECTNESS + 1 + LABELS.index(label)] = 4
    return [head.reshape(1, -1, *head.shape[2:]).astype(np.float32) for head in heads]
