"""Draw docs/shapes.png: a mask, a pose and rotated boxes, decoded from heads that are made up here.

In each head, a row is a center, a size and a score, and then its mask coefficients, keypoints or angle.
"""

import sys

import numpy as np
from PIL import Image

from boxwright import Detector

SIDE = 320
SIZE = {"height": SIDE, "width": SIDE}
LIGHT = "#e3edf5"
DARK = "#4a5a66"
POSE = [  # These are x and y of COCO's 17 keypoints.
    160, 62, 168, 54, 152, 54, 179, 59, 141, 59, 192, 102, 128, 102, 226, 84, 112, 146, 236, 44, 104, 188,
    180, 180, 140, 180, 194, 232, 132, 234, 200, 286, 124, 288,
]  # fmt: skip


def draw_mask() -> Image.Image:
    """Draw a star, from one prototype that is above 0 inside it."""
    ys, xs = np.mgrid[-40:40, -40:40] + 0.5
    prototype = 22 + 7 * np.cos(5 * np.arctan2(xs, -ys)) - np.hypot(xs, ys)
    rows = [[160, 152, 232, 224, 0.9, 1]]
    detector = Detector(preset="yolov8-seg", input_size=SIZE, labels=["star"], mask_channels=1)
    return draw_panel(detector, [np.array([rows]), prototype[None, None]], LIGHT)


def draw_pose() -> Image.Image:
    """Draw one person, whose keypoints all score 1."""
    keypoints = np.insert(np.reshape(POSE, (17, 2)), 2, 1, axis=1)
    rows = [[170, 166, 160, 264, 0.9, *keypoints.ravel()]]
    return draw_panel(Detector(preset="yolov8-pose", input_size=SIZE), [np.array([rows])], DARK)


def draw_rotated_boxes() -> Image.Image:
    """Draw two ships. The third row is a duplicate, which NMS drops."""
    rows = [[110, 150, 200, 46, 0.9, 1.0], [200, 140, 170, 40, 0.8, 1.0], [112, 152, 196, 46, 0.7, 1.02]]
    return draw_panel(Detector(preset="yolov8-obb", input_size=SIZE, labels=["ship"]), [np.array([rows])], LIGHT)


def draw_panel(detector: Detector, heads: list[np.ndarray], background: str) -> Image.Image:
    """Decode the heads, and draw the result on a plain background."""
    image = Image.new("RGB", (SIDE, SIDE), background)
    (found,) = detector.detect(heads, [image])
    drawing: Image.Image = found.draw(image)
    return drawing


if __name__ == "__main__":
    sheet = Image.new("RGB", (3 * SIDE, SIDE))
    for index, panel in enumerate([draw_mask(), draw_pose(), draw_rotated_boxes()]):
        sheet.paste(panel, (index * SIDE, 0))
    sheet.save(sys.argv[1] if len(sys.argv) > 1 else "shapes.png")
