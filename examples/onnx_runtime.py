"""Put Boxwright on both sides of an ONNX Runtime session of your own.

python examples/onnx_runtime.py best.onnx photo.jpg out.png [PRESET]
"""

import sys

import onnxruntime

from boxwright import Detector


def main(model: str, photo: str, drawing: str, preset: str | None = None) -> None:
    detector = Detector.from_onnx(model, preset=preset) if preset else Detector.from_onnx(model)
    session = onnxruntime.InferenceSession(model)

    batch, images = detector.preprocess([photo])
    (found,) = detector.detect(session.run(None, {session.get_inputs()[0].name: batch}), images)

    for name, score, box in zip(found.labels or found.class_ids, found.scores, found.boxes, strict=True):
        print(f"{name} {score:.2f}", *(f"{corner:.0f}" for corner in box))
    found.draw(photo).save(drawing)


if __name__ == "__main__":
    main(*sys.argv[1:])
