"""`boxwright demo`, and its scene: an image, and the heads that a good YOLOv3 would give for it."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image as Pillow
from PIL.ImageDraw import ImageDraw
from typer import Option

from boxwright.core import Array, Image, Size, as_mapping, shape_text
from boxwright.devices import WHY_NO_CORE
from boxwright.postprocess import CPU
from boxwright.specs import OBJECTNESS, YoloV3
from boxwright_cli.drawings import check_drawing_path, save_drawing
from boxwright_cli.terminal import print_results
from boxwright_client import Client

OBJECTS = (
    ("house", (60, 140, 260, 335)),
    ("tree", (300, 150, 400, 330)),
    ("tree", (615, 200, 690, 335)),
    ("car", (410, 310, 590, 390)),
    ("sun", (560, 40, 650, 130)),
)
"""The label of each object in the scene, and its x1, y1, x2, y2."""

_SCENE = Image(height=420, width=720)
_PARTS: dict[str, list[tuple[Callable[..., None], str, tuple[float, ...]]]] = {
    "house": [
        (ImageDraw.rectangle, "#f6e3c5", (0.08, 0.4, 0.92, 1)),
        (ImageDraw.polygon, "#b5533c", (0, 0.42, 0.5, 0, 1, 0.42)),
        (ImageDraw.rectangle, "#6d4c41", (0.2, 0.62, 0.42, 1)),
        (ImageDraw.rectangle, "#8ecae6", (0.55, 0.56, 0.8, 0.8)),
    ],
    "tree": [
        (ImageDraw.rectangle, "#795548", (0.42, 0.6, 0.58, 1)),
        (ImageDraw.ellipse, "#3f8f4a", (0, 0, 1, 0.72)),
    ],
    "car": [
        (ImageDraw.polygon, "#e0a030", (0, 0.8, 0, 0.42, 0.18, 0.36, 0.3, 0, 0.68, 0, 0.82, 0.36, 1, 0.46, 1, 0.8)),
        (ImageDraw.polygon, "#d9f0fa", (0.25, 0.36, 0.33, 0.1, 0.65, 0.1, 0.75, 0.36)),
        (ImageDraw.ellipse, "#263238", (0.13, 0.6, 0.31, 1)),
        (ImageDraw.ellipse, "#263238", (0.69, 0.6, 0.87, 1)),
    ],
    "sun": [(ImageDraw.ellipse, "#ffd54f", (0, 0, 1, 1))],
}
"""For each label, how to draw it: shapes, their colors, and their x, y, x, y, ... in fractions of the object's box."""

_LABELS = tuple(_PARTS)


def demo(out: Annotated[Path, Option(help="Where to save the image.")] = Path("demo.png")) -> None:
    """Draw a scene, encode it as YOLO heads, and decode those through a real server."""
    from boxwright_service import Settings, create_app, running  # It is slow to import.

    check_drawing_path(out)
    spec = YoloV3(
        input_size=Size(height=416, width=416),
        num_classes=len(_LABELS),
        labels=_LABELS,
        resize="letterbox",
        strides=(32, 16),
        anchors=(((80, 80), (130, 130), (260, 220)), ((30, 30), (45, 90), (90, 45))),
    )
    heads = _encode_scene(spec)
    shapes = " and ".join(shape_text(head.shape) for head in heads)
    print(f"Drew a scene and encoded it as YOLOv3 heads, {shapes}.")
    print("The heads are synthetic: no network ran. Everything from here on is real.")

    with (
        running(create_app(Settings.model_construct(), CPU)) as url,
        Client(url, trust_env=False) as client,
    ):
        print(f"Started a server at {url}, with the {CPU.name} back end, and sent it the heads through the SDK.")
        results = client.detect(as_mapping(spec), heads, images=[as_mapping(_SCENE)])

    if WHY_NO_CORE:
        print(WHY_NO_CORE)
    print_results(results)
    save_drawing(paint_scene(), results[0], out)
    print(f"Saved {out}.")


def paint_scene() -> Pillow.Image:
    """Return the scene as an RGB image."""
    zoom = 3  # Pillow does not smooth edges, but shrinking does.
    image = Pillow.new("RGB", (_SCENE.width * zoom, _SCENE.height * zoom), "#cfe8f7")
    pen = ImageDraw(image)
    for top, color in ((300, "#9ccc7a"), (360, "#9aa5ab")):
        pen.rectangle((0, top * zoom, *image.size), color)
    for label, (x1, y1, x2, y2) in OBJECTS:
        for draw_shape, color, fractions in _PARTS[label]:
            points = np.reshape(fractions, (-1, 2)) * (x2 - x1, y2 - y1) + (x1, y1)
            draw_shape(pen, (points * zoom).ravel().tolist(), fill=color)
    return image.reduce(zoom)


def _encode_scene(spec: YoloV3) -> list[Array]:
    """Return heads of background noise, in which each anchor of about an object's shape sees it, but not exactly."""
    random = np.random.default_rng(0)
    transform = _SCENE.transform(spec.canvas)
    scales = (transform.scale_x, transform.scale_y)
    pads = (transform.pad_left, transform.pad_top)
    shapes = [(head.anchors or 1, head.depth, *(head.grid or ())) for head in spec.head_layout.heads]
    heads = [random.normal(-7, 1, shape) for shape in shapes]
    levels = zip(heads, spec.strides, spec.anchors, strict=True)
    for (label, box), (head, stride, anchors) in itertools.product(OBJECTS, levels):
        top_left, bottom_right = np.reshape(box, (2, 2)) * scales + pads
        (column, row), offsets = np.divmod((top_left + bottom_right) / 2 / stride, 1)
        offsets = offsets.clip(0.01, 0.99)
        offset_logits = np.log(offsets / (1 - offsets))
        for logits, anchor in zip(head[:, :, int(row), int(column)], anchors, strict=True):
            log_sizes = np.log((bottom_right - top_left) / anchor)
            misfit = np.abs(log_sizes).max()
            if misfit < 1:
                logits[:OBJECTNESS] = random.normal([*offset_logits, *log_sizes], 0.02 * misfit)
                logits[OBJECTNESS] = 4 - 4 * misfit
                logits[OBJECTNESS + 1 + _LABELS.index(label)] = 4
    return [head.reshape(1, -1, *head.shape[2:]).astype(np.float32) for head in heads]
