"""A case says what each real file is, and which boxes the model's own decoder found in it."""

import json
import warnings
from typing import NamedTuple

import numpy as np

from boxwright import Detector, InputError, Quantized
from boxwright.postprocess.plan import plan_detect
from boxwright.specs.options import DEFAULT_OPTIONS
from tests.reference import iou


class RealFile(NamedTuple):
    name: str
    fields: dict
    """Of its true spec, with the preset's."""
    heads: list
    request: dict
    rows: list
    """Each true detection's corners, score and class."""

    def judge(self, fields):
        """Return "right", "refused", "warned" or "wrong" for a spec, which is told how the photo was resized."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                detector = Detector(**fields | {"resize": self.fields["resize"]})
                plan_detect(detector.spec, self.heads, DEFAULT_OPTIONS)  # it refuses without the cost of a hint
                (found,) = detector.detect(self.heads, self.request["images"], self.request["options"])
            except InputError:
                return "refused"
        return "warned" if caught else "right" if self._has_true_boxes(found) else "wrong"

    def _has_true_boxes(self, found):
        rows = list(zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True))
        matched = sum(
            any(own == class_id and abs(score - its) < 0.02 and _is_near(box, other) for other, its, own in rows)
            for *box, score, class_id in self.rows
        )
        return matched >= 0.9 * max(len(rows), len(self.rows))


def _is_near(box, other):
    """MobileNet's own priors are rounded, which moves its small boxes by a few pixels."""
    return iou(box, other) > 0.9 or np.abs(np.subtract(box, other)).max() < 4


def load_files(folder):
    """Return each file once, with the case that has the fewest detections."""
    files = {}
    for suite in ("real", "real_families", "new/models", "new/shapes"):
        cases = [case for case in json.loads((folder / f"{suite}.json").read_text()) if "detections" in case]
        for case in sorted(cases, key=lambda case: len(case["detections"]["rows"]) or 10**6):
            if (path := case["request"]["heads"][0].get("npz")) and path not in files:
                files[path] = _load(case, folder)
    return list(files.values())


def _load(case, folder):
    def read(tensor):
        array = np.load(folder / tensor["npz"])[tensor["key"]]
        return Quantized(array, tensor["scale"], tensor["zero_point"]) if "scale" in tensor else array

    request, fields = case["request"], dict(case["request"]["detector"])
    if "priors" in fields:
        fields["priors"] = read(fields["priors"])
    if "preset" in fields:
        spec = Detector(**fields).spec
        fields |= {name: getattr(spec, name) for name in ("family", "num_classes", "resize")}
    name = request["heads"][0]["npz"].rpartition("/")[2].removesuffix(".npz")
    heads, rows = list(map(read, request["heads"])), case["detections"]["rows"]
    return RealFile(name, {"resize": "letterbox"} | fields, heads, request, rows)
