"""Put Boxwright behind an ONNX Runtime session.

    python examples/onnx_runtime.py yolov8n.onnx photo.jpg out.png [PRESET]

It suits a YOLOv5, v7, v8 or 11 export, whose input is letterboxed RGB from 0 to 1.
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from boxwright import Detections, Detector


def detect(session: onnxruntime.InferenceSession, detector: Detector, photo: Image.Image) -> Detections:
    width, height = detector.spec.input_size.width, detector.spec.input_size.height
    inner = ImageOps.contain(photo, (width, height), Image.Resampling.BILINEAR)
    canvas = Image.new("RGB", (width, height), (114, 114, 114))
    canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    pixels = np.asarray(canvas, np.float32).transpose(2, 0, 1)[None] / 255

    outputs = session.run(None, {session.get_inputs()[0].name: pixels})
    (found,) = detector.detect(outputs, images=[{"height": photo.height, "width": photo.width}])
    return found


def main(model_path: str, photo_path: str, drawing_path: str, preset: str = "yolov8") -> None:
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    found = detect(onnxruntime.InferenceSession(model_path), Detector(preset=preset), photo)
    for label, score, box in zip(found.labels or (), found.scores, found.boxes, strict=True):
        print(f"{label} {score:.2f}", *(f"{corner:.0f}" for corner in box))
    found.draw(photo).save(drawing_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
