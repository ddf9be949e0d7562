"""Random calls that test the score filter: thresholds on scores, quantized heads, and values that are not finite."""

import numpy as np

from boxwright import Detector, InputError, Quantized
from boxwright.core.validation import as_mapping
from tests.support.family_samples import in_some_layout, quantized, random_detector
from tests.support.samples import pick, random_options


def outcome(detect, heads, options):
    """Every bit of the results, or else the refusal."""
    try:
        results = detect(heads, None, options)
    except InputError as error:
        return type(error), error.field, str(error)
    return [
        {
            name: (np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes())
            for name, value in as_mapping(found).items()
        }
        for found in results
    ]


def random_case(random, family):
    spec, heads = random_detector(random, family)
    dtype = pick(random, "f4", "f4", "f2", "f8", "i1", "u1", "i2", "u2")
    heads = in_some_layout(random, spec, heads)
    if "f" in dtype:
        heads = [head.astype(dtype) for head in heads]
    elif pick(random, False, True):
        heads = [Quantized(*quantized(head, dtype)) for head in heads]
    else:
        heads, scales, zero_points = zip(*(quantized(head, dtype) for head in heads), strict=True)
        spec["quantization"] = [
            {"scale": scale, "zero_point": zero} for scale, zero in zip(scales, zero_points, strict=True)
        ]
    detector = Detector(**spec)
    heads = list(heads)[:: pick(random, 1, -1)]

    # Each threshold is exactly some box's score.
    everything = {"score_threshold": 0, "multi_label": True, "nms": "none", "clip": False, "max_detections": 10**6}
    try:
        scores = np.minimum(detector.detect(heads, None, everything)[0].scores, 1).tolist()
    except InputError:
        scores = []
    on_a_score = [pick(random, *(scores[: 1 + len(scores) // 8] or [0.5])) for _ in range(2)]
    options = random_options(random, spec["num_classes"]) | {"score_threshold": on_a_score[0]}
    options["class_thresholds"] = dict.fromkeys(options["class_thresholds"], on_a_score[1])
    options["nms"] = pick(random, options["nms"], options["nms"], "matrix")
    if "f" in dtype:
        for _ in range(pick(random, 0, 0, 1, 5)):
            head = pick(random, *heads)
            head[tuple(random.integers(head.shape))] = pick(random, np.nan, np.nan, np.inf, -np.inf)
    return detector, heads, options
