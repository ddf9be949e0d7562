"""Draw docs/shapes.png: a mask, a pose and rotated boxes, decoded from heads that are made up here."""

import sys

import numpy as np
from PIL import Image

from boxwright import Detector

SIDE = 320
SIZE = {"height": SIDE, "width": SIDE}
POSE = [  # x and y of COCO's 17 points
    160, 62, 168, 54, 152, 54, 179, 59, 141, 59, 192, 102, 128, 102, 226, 84, 112, 146, 236, 44, 104, 188,
    180, 180, 140, 180, 194, 232, 132, 234, 200, 286, 124, 288,
]  # fmt: skip

ys, xs = np.mgrid[-40:40, -40:40] + 0.5
star = 22 + 7 * np.cos(5 * np.arctan2(xs, -ys)) - np.hypot(xs, ys)  # one prototype, above 0 inside the star
points = np.insert(np.reshape(POSE, (17, 2)), 2, 1, axis=1).ravel()

# A row is a centre, a size, a score, and then its extras.
panels = [
    (Detector(preset="yolov8-seg", input_size=SIZE, labels=["star"], mask_channels=1), [[160, 152, 232, 224, 0.9, 1]]),
    (Detector(preset="yolov8-pose", input_size=SIZE), [[170, 166, 160, 264, 0.9, *points]]),
    (
        Detector(preset="yolov8-obb", input_size=SIZE, labels=["ship"]),
        [[110, 150, 200, 46, 0.9, 1.0], [200, 140, 170, 40, 0.8, 1.0], [112, 152, 196, 46, 0.7, 1.02]],
    ),
]
sheet = Image.new("RGB", (3 * SIDE, SIDE))
for at, (detector, rows) in enumerate(panels):
    heads = [np.array([rows]), star[None, None]] if at == 0 else [np.array([rows])]
    picture = Image.new("RGB", (SIDE, SIDE), ("#e3edf5", "#4a5a66")[at % 2])
    (found,) = detector.detect(heads, [picture])
    sheet.paste(found.draw(picture), (at * SIDE, 0))
sheet.save(sys.argv[1] if len(sys.argv) > 1 else "shapes.png")
