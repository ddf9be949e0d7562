"""Put Boxwright on both sides of an ONNX Runtime session of your own.

python examples/onnx_runtime.py examples/model.onnx examples/images/pair.png out.png [PRESET]
"""

import sys

import onnxruntime

from boxwright import Detector


def main(model_path: str, image_path: str, drawing_path: str, preset: str | None = None) -> None:
    """Print the boxes that the model finds in the image, and save a drawing of them."""
    detector = Detector.from_onnx(model_path, preset=preset) if preset else Detector.from_onnx(model_path)
    session = onnxruntime.InferenceSession(model_path)

    batch, images = detector.preprocess([image_path])
    heads = session.run(None, {session.get_inputs()[0].name: batch})
    (found,) = detector.detect(heads, images)

    for name, score, box in zip(found.labels or found.class_ids, found.scores, found.boxes, strict=True):
        print(f"{name} {score:.2f}", *(f"{corner:.0f}" for corner in box))
    found.draw(image_path).save(drawing_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
