"""Check `inspect` and the presets against real models' outputs, which `make conformance` finds beside its cases.

A case says what each file is, and which boxes the model's own decoder found in it.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

from boxwright import Detector, Quantized, ops

PRESET_OF_MODEL = {
    "ssd-mobilenet": "ssd-mobilenet-v1",
    "ultraface": "ultraface",
    "yolov5n": "yolov5",
    "yolov8n": "yolov8",
    "yolox": "yolox",
}
OVERRIDES = ("input_size", "resize", "normalized")


def check(case, folder):
    request, spec = case["request"], case["request"]["detector"]
    arrays = [np.load(folder / head["npz"])[head["key"]] for head in request["heads"]]
    heads = [
        Quantized(array, head["scale"], head["zero_point"]) if "scale" in head else array
        for array, head in zip(arrays, request["heads"], strict=True)
    ]
    for given in (arrays, heads):
        guesses = [(one.detector["family"], one.detector.get("num_classes")) for one in ops.inspect(given).candidates]
        assert (spec["family"], spec["num_classes"]) in guesses[:2], guesses

    preset = next((name for model, name in PRESET_OF_MODEL.items() if case["name"].startswith(model)), None)
    if preset is None:
        return
    detector = Detector(preset=preset, **{name: spec[name] for name in OVERRIDES if name in spec})
    if "priors" in spec:
        priors = np.load(folder / spec["priors"]["npz"])[spec["priors"]["key"]]
        priors = priors[:, [1, 0, 3, 2]] if spec["prior_format"] == "cycxhw" else priors
        # MobileNet's own are stored as uint8, in steps of 0.0065.
        np.testing.assert_allclose(detector.spec.priors, priors, atol=0.0033 if "mobilenet" in preset else 1e-6)
    (found,) = detector.detect(heads, request["images"], request["options"])
    *box, score, class_id = max(case["detections"]["rows"], key=lambda row: row[4])
    assert (found.class_ids[0], abs(found.scores[0] - score) < 1e-4) == (class_id, True)
    np.testing.assert_allclose(found.boxes[0], box, atol=3)


def main(folder):
    warnings.simplefilter("error")
    suites = (json.loads((folder / f"{suite}.json").read_text()) for suite in ("real", "real_families"))
    cases = [case for suite in suites for case in suite if "detections" in case]
    for case in cases:
        try:
            check(case, folder)
        except AssertionError as error:
            sys.exit(f"{case['name']}: {error}")
    print(f"inspect and the presets are right for all {len(cases)} real cases")


if __name__ == "__main__":
    main(Path(sys.argv[1], "cases"))
