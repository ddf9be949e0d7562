"""A case says what each real file is, and which boxes the model's own decoder found in it."""

import json
import math
import warnings
from typing import NamedTuple

import numpy as np

from boxwright import Detector, InputError, Quantized
from boxwright.postprocess.plan import plan_detect
from boxwright.specs.options import DEFAULT_OPTIONS
from tests.support.reference import iou

MIN_MATCHED_SHARE = 0.9
SCORE_TOLERANCE = 0.02
MIN_IOU = 0.9
PIXEL_TOLERANCE = 4
"""MobileNet's own priors are rounded, which moves its small boxes by a few pixels."""


class RealFile(NamedTuple):
    """One real model's outputs for one image, and what they mean."""

    name: str
    fields: dict
    """The fields of its true spec, including some that come from its preset."""
    heads: list
    request: dict
    rows: list
    """Each expected detection's corners, score and class."""

    def judge(self, fields):
        """Return "right", "refused", "warned" or "wrong" for a spec, which is told how the image was resized."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                detector = Detector(**fields | {"resize": self.fields["resize"]})
                plan_detect(detector.spec, self.heads, DEFAULT_OPTIONS)  # It rejects shapes without the cost of a hint.
                (found,) = detector.detect(self.heads, self.request["images"], self.request["options"])
            except InputError:
                return "refused"
        if caught:
            return "warned"
        return "right" if self._has_expected_boxes(found) else "wrong"

    def _has_expected_boxes(self, found):
        found_rows = np.column_stack([found.boxes, found.scores, found.class_ids]).tolist()
        matched = sum(any(_are_alike(expected, row) for row in found_rows) for expected in self.rows)
        return matched >= MIN_MATCHED_SHARE * max(len(found_rows), len(self.rows))


def _are_alike(expected_row, found_row):
    *expected_box, expected_score, expected_class = expected_row
    *box, score, class_id = found_row
    if class_id != expected_class or abs(score - expected_score) >= SCORE_TOLERANCE:
        return False
    return iou(expected_box, box) > MIN_IOU or np.abs(np.subtract(expected_box, box)).max() < PIXEL_TOLERANCE


def load_files(folder):
    """Return each file once, with the case that has the fewest detections, but some if any case has."""
    files = {}
    for suite in ("real", "real_families", "new/models", "new/shapes"):
        cases = [case for case in json.loads((folder / f"{suite}.json").read_text()) if "detections" in case]
        for case in sorted(cases, key=lambda case: len(case["detections"]["rows"]) or math.inf):
            path = case["request"]["heads"][0].get("npz")
            if path and path not in files:
                files[path] = _load(case, folder)
    return list(files.values())


def _load(case, folder):
    def read(tensor):
        array = np.load(folder / tensor["npz"])[tensor["key"]]
        return Quantized(array, tensor["scale"], tensor["zero_point"]) if "scale" in tensor else array

    request = case["request"]
    fields = dict(case["request"]["detector"])
    if "priors" in fields:
        fields["priors"] = read(fields["priors"])
    if "preset" in fields:
        spec = Detector(**fields).spec
        fields |= {name: getattr(spec, name) for name in ("family", "num_classes", "resize")}
    name = request["heads"][0]["npz"].rpartition("/")[2].removesuffix(".npz")
    heads = list(map(read, request["heads"]))
    rows = case["detections"]["rows"]
    return RealFile(name, {"resize": "letterbox"} | fields, heads, request, rows)
