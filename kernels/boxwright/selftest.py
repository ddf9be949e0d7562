"""Check a back end: against answers worked out on paper, and against NumPy on random input."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from boxwright.core.errors import BackendError
from boxwright.core.tensors import Array, Quantized, Real
from boxwright.core.validation import as_mapping, parse
from boxwright.operations import compute
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import MultiboxTarget
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import YoloLoss
from boxwright.postprocess.backend import NUMPY, Backend
from boxwright.postprocess.calls import Call, Detect, DetectionsResponse, Nms, Response

_TOLERANCES = {np.float32: 1e-4, np.float64: 1e-10}


class Outcome(NamedTuple):
    name: str
    problem: str | None


class _Check(NamedTuple):
    name: str
    kind: type[Call[Any]]
    arguments: dict[str, Any]
    expected: list[ArrayLike] | None = None
    """The response's arrays; NumPy's if this is None."""


def run_checks(backend: Backend) -> Iterator[Outcome]:
    if backend.for_small_calls:
        backend = replace(backend, for_small_calls=None)  # or the CPU would take these small checks
    for real in (np.float32, np.float64):
        checks = [*_known_answers(real), *([] if backend is NUMPY else _random_inputs(real))]
        for check in checks:
            yield Outcome(f"{check.name}, {real.__name__}", _problem(backend, check, _TOLERANCES[real]))


def require_selftest(backend: Backend) -> Backend:
    """Return `backend`, or raise `BackendError` at the first check that it fails."""
    for name, problem in run_checks(backend):
        if problem:
            raise BackendError(f"The {backend.name} back end on {backend.device} fails the check '{name}': {problem}")
    return backend


def _problem(backend: Backend, check: _Check, tolerance: float) -> str | None:
    call = parse(check.kind, check.arguments)
    try:
        arrays = _arrays(compute(call, backend))
    except Exception as error:  # a driver or a compiler may raise anything
        return f"{type(error).__name__}: {error}"
    for got, wanted in zip(arrays, check.expected or _arrays(compute(call, NUMPY)), strict=True):
        if got.shape != np.shape(wanted):
            return f"a result has shape {got.shape}, not {np.shape(wanted)}."
        if not np.allclose(got, wanted, rtol=tolerance, atol=tolerance):
            return f"a result is off by {np.abs(got - np.asarray(wanted)).max():g}."
    return None


def _arrays(response: Response[Any]) -> list[Array]:
    if isinstance(response, DetectionsResponse):
        return [array for found in response.results for array in (found.boxes, found.scores, found.class_ids)]
    values = as_mapping(response).values()
    return [array for value in values for array in (value.values() if isinstance(value, dict) else [value])]


def _known_answers(real: Real) -> Iterator[_Check]:
    # One cell of 32 pixels: a box in its middle, twice as wide as its 8 x 6 anchor, scoring 0.75 * 0.5.
    head = np.array([0, 0, math.log(2), 0, math.log(3), 0], real).reshape(1, 6, 1, 1)
    box, size = [8, 13, 24, 19], {"height": 32, "width": 32}
    level = {"anchors": [8, 6], "class_num": 1, "conf_thresh": 0.5, "downsample_ratio": 32}
    yield _Check("yolo_box", YoloBox, {"x": head, "img_size": [[32, 32]], **level}, [[[box]], [[[0.375]]]])
    spec = {"family": "yolov3", "input_size": size, "num_classes": 1, "strides": [32], "anchors": [[[8, 6]]]}
    yield _Check("detect yolov3", Detect, {"detector": spec, "heads": [head]}, [[box], [0.375], [0]])

    # The same box, as twice the width of a prior one pixel to its left.
    prior: Array = np.array([[11, 13, 19, 19]], real)
    code = np.array([[[1 / 8, 0, math.log(2), 0]]], real)
    yield _Check("box_coder encode", BoxCoder, {"prior_box": prior, "target_box": np.array([box], real)}, [code])
    decoding = {"prior_box": prior, "target_box": code, "code_type": "decode_center_size"}
    yield _Check("box_coder decode", BoxCoder, decoding, [[[box]]])
    spec = {"family": "ssd", "input_size": size, "num_classes": 2, "priors": prior / 32, "variances": [1] * 4}
    heads = [code, np.array([[[0, math.log(3)]]], real)]
    yield _Check("detect ssd", Detect, {"detector": spec, "heads": heads}, [[box], [0.75], [1]])

    yield from _family_answers(real, box, size)

    rivals = {"boxes": np.array([[[9, 13, 25, 19], box]], real), "scores": np.array([[[0.5], [0.75]]], real)}
    yield _Check("nms", Nms, rivals, [[box], [0.75], [0]])
    half = [8, 13, 16, 19]
    nested = {**rivals, "boxes": np.array([[half, box]], real), "options": {"nms": "matrix"}}
    yield _Check("matrix nms", Nms, nested, [[box, half], [0.75, 0.25], [0, 0]])

    # That box as the truth. Its size is predicted exactly, and each logit of 0 costs log(2).
    centered, log2 = np.array([[[0.5, 0.5, 0.5, 6 / 32]]], real), math.log(2)
    level = {"anchors": [8, 6], "anchor_mask": [0], "class_num": 1, "ignore_thresh": 0.5, "downsample_ratio": 32}
    parts = np.array([[2 * log2 * (2 - 16 * 6 / 32**2)], [0], [-math.log(0.75)], [log2]])
    arguments: dict[str, Any] = {"x": head, "gt_box": centered, "gt_label": [[0]], **level}
    yield _Check("yolo_loss", YoloLoss, arguments, [parts.sum(axis=0), *parts])
    truth = {"anchor": prior / 32, "label": np.divide([[[0, *box]]], 32), "variances": [1] * 4}
    arguments = {"cls_pred": heads[1].transpose(0, 2, 1), **truth}
    yield _Check("multibox_target", MultiboxTarget, arguments, [code[0], [[1] * 4], [[1]]])
    parts = np.array([[(1 / 8**2 + log2**2) / 2], [-math.log(0.75)]])
    yield _Check("ssd_loss", SsdLoss, {**arguments, "loc_pred": [[0] * 4]}, [parts.sum(axis=0), *parts, [1]])


def _family_answers(real: Real, box: list[int], size: dict[str, int]) -> Iterator[_Check]:
    """Each of the other families says that the box, in the middle of its one cell, scores 0.375."""
    log2, log3, grid = math.log(2), math.log(3), {"strides": [32]}
    across, down = [log3, 0], [math.log(29), log3]  # two bins whose means are 8 and 3 pixels
    for family, fields, values in (
        ("yolov5", {**grid, "anchors": [[[16, 6]]]}, np.reshape([0, 0, 0, 0, log3, 0], (6, 1, 1))),
        ("yolov8", {**grid, "reg_max": 2}, np.reshape([*across, *down, *across, *down, math.log(0.6)], (9, 1, 1))),
        ("yolox", grid, [[0.5, 0.5, -log2, math.log(6 / 32), 0.75, 0.5]]),
        ("yolov5_decoded", {"normalized": True}, [[0.5, 0.5, 0.5, 6 / 32, 0.75, 0.5]]),
        ("yolov8_decoded", {}, [[16, 16, 16, 6, 0.375]]),
        ("end_to_end", {}, [[*box, 0.375, 0]]),
    ):
        spec = {"family": family, "input_size": size, "num_classes": 1, **fields}
        arguments = {"detector": spec, "heads": [np.array([values], real)]}
        yield _Check(f"detect {family}", Detect, arguments, [[box], [0.375], [0]])
    integers = Quantized((np.array([values]) * 8 - 100).astype(np.int8), 1 / 8, -100)
    yield _Check("detect int8", Detect, {"detector": spec, "heads": [integers]}, [[box], [0.375], [0]])


def _random_inputs(real: Real) -> Iterator[_Check]:
    """Yield checks against NumPy on random input, whose sizes are odd and span several blocks."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return random.normal(size=shape).astype(real)

    def boxes(count: int) -> Array:
        low = random.uniform(0, 0.6, (count, 2))
        return np.hstack([low, low + random.uniform(0.1, 0.4, (count, 2))]).astype(real)

    level = {"anchors": [10, 13, 33, 23], "class_num": 3, "conf_thresh": 0.4, "downsample_ratio": 8}
    arguments = {"x": normal(2, 18, 11, 13), "img_size": [[90, 120], [75, 50]], "iou_aware": True, **level}
    yield _Check("yolo_box against NumPy", YoloBox, arguments)

    priors = {"prior_box": boxes(67), "prior_box_var": random.uniform(0.1, 0.3, (67, 4))}
    yield _Check("box_coder encode against NumPy", BoxCoder, {**priors, "target_box": boxes(5)})
    decoding = {"target_box": normal(5, 67, 4), "code_type": "decode_center_size"}
    yield _Check("box_coder decode against NumPy", BoxCoder, {**priors, **decoding})

    common = {"input_size": {"height": 88, "width": 104}, "num_classes": 3}
    options = {"score_threshold": 0.5, "max_detections": 20}
    spec = {"family": "yolov3", "strides": [8, 16], "anchors": [[[10, 13], [33, 23]], [[30, 61]]], **common}
    heads = [normal(2, 16, 11, 13), normal(2, 6, 7, 8)]
    yield _Check("detect yolov3 against NumPy", Detect, {"detector": spec, "heads": heads, "options": options})
    spec = {"family": "ssd", "priors": boxes(301), **common}
    heads = [normal(2, 301, 4), normal(2, 3, 301)]
    yield _Check("detect ssd against NumPy", Detect, {"detector": spec, "heads": heads, "options": options})
    rows = np.hstack([80 * boxes(301), random.random((301, 3)).astype(real), normal(301, 1)])[None]
    spec = {"family": "yolov8_decoded", "rotated": True, **common}
    yield _Check("detect rotated against NumPy", Detect, {"detector": spec, "heads": [rows], "options": options})

    # Enough candidates, many of them tied, that they are ordered in several rounds.
    scores = (random.integers(0, 64, (1, 1801, 3)) / 64).astype(np.float16)
    options = {"score_threshold": 0, "multi_label": True, "iou_threshold": 0.25}
    yield _Check("nms against NumPy", Nms, {"boxes": boxes(1801)[None], "scores": scores, "options": options})
    matrix = {"multi_label": True, "nms": "matrix", "max_detections": 20}
    rivals = {"boxes": boxes(301)[None], "scores": random.random((1, 301, 3)).astype(real), "options": matrix}
    yield _Check("matrix nms against NumPy", Nms, rivals)

    level = {"anchors": [10, 13, 33, 23, 30, 61], "anchor_mask": [2, 1], "class_num": 3, "downsample_ratio": 8}
    truth = {"gt_box": random.uniform(0.1, 0.6, (2, 9, 4)), "gt_label": random.integers(0, 3, (2, 9))}
    arguments = {"x": normal(2, 16, 11, 13), "ignore_thresh": 0.5, "return_masks": True, "return_grad": True}
    yield _Check("yolo_loss against NumPy", YoloLoss, {**arguments, **level, **truth})

    label = np.hstack([random.integers(0, 2, (10, 1)), boxes(10)]).reshape(2, 5, 5)
    arguments = {"anchor": boxes(301), "label": label, "cls_pred": normal(2, 3, 301), "negative_mining_ratio": 2}
    yield _Check("multibox_target against NumPy", MultiboxTarget, arguments)
    yield _Check("ssd_loss against NumPy", SsdLoss, {**arguments, "loc_pred": normal(2, 301, 4)})
