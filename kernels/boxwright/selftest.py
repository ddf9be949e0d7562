"""Check a back end: against results worked out on paper, against NumPy on random input, and on every operation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from boxwright.core.errors import BackendError
from boxwright.core.tensors import Array, Quantized, Real
from boxwright.core.validation import as_mapping, parse
from boxwright.operations import OPERATIONS, compute
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import MultiboxTarget
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import YoloLoss
from boxwright.postprocess.backend import NUMPY, Backend
from boxwright.postprocess.calls import Call, Detect, DetectionsResponse, Nms, Response
from boxwright.specs.options import NmsKind

_TOLERANCES: dict[Real, float] = {np.float32: 1e-4, np.float64: 1e-10}

# Most of the known results are about this one box, in the middle of an image that is a single cell.
_SIZE = {"height": 32, "width": 32}
_BOX = [8, 13, 24, 19]
_LOG_2 = math.log(2)
_LOG_3 = math.log(3)


class Outcome(NamedTuple):
    """How one check went."""

    name: str
    problem: str | None
    """What was wrong, or None if the check passed."""


class _Check(NamedTuple):
    name: str
    kind: type[Call[Any]]
    arguments: dict[str, Any]
    expected: list[ArrayLike] | None = None
    """The response's arrays. If this is None, they must be those that NumPy gives."""


def run_checks(backend: Backend) -> Iterator[Outcome]:
    """Yield the outcome of each check on a back end. A check that raises is a failure, and the rest still run."""
    if backend.for_small_calls:
        backend = replace(backend, for_small_calls=None)  # Otherwise the CPU would take these small checks.
    for real, tolerance in _TOLERANCES.items():
        checks = [*_check_yolov3(real), *_check_ssd(real), *_check_other_families(real), *_check_nms(real)]
        if backend is not NUMPY:
            checks += _check_random_inputs(real)
        for check in checks:
            yield Outcome(f"{check.name}, {real.__name__}", _find_problem(backend, check, tolerance))
    for operation in OPERATIONS:
        example = next(iter(operation.examples.values()))
        check = _Check(f"{operation.name} on its example", operation.kind, example)
        yield Outcome(check.name, _find_problem(backend, check, _TOLERANCES[np.float32]))


def require_selftest(backend: Backend) -> Backend:
    """Return `backend`, or raise `BackendError` at the first check that it fails."""
    for name, problem in run_checks(backend):
        if problem:
            raise BackendError(f"The {backend.name} back end on {backend.device} fails the check '{name}': {problem}")
    return backend


def _find_problem(backend: Backend, check: _Check, tolerance: float) -> str | None:
    call = parse(check.kind, check.arguments)
    try:
        arrays = _list_arrays(compute(call, backend))
    except Exception as error:  # A driver or a compiler may raise anything.
        return f"{type(error).__name__}: {error}"
    expected_arrays = check.expected or _list_arrays(compute(call, NUMPY))
    for actual, expected in zip(arrays, expected_arrays, strict=True):
        if actual.shape != np.shape(expected):
            return f"a result has shape {actual.shape}, not {np.shape(expected)}."
        if not np.allclose(actual, expected, rtol=tolerance, atol=tolerance):
            return f"a result is off by {np.abs(actual - np.asarray(expected)).max():g}."
    return None


def _list_arrays(response: Response[Any]) -> list[Array]:
    values: list[Any] = []
    if isinstance(response, DetectionsResponse):
        for detections in response.results:
            values += [detections.boxes, detections.scores, detections.class_ids]
    else:
        for value in as_mapping(response).values():
            values += value.values() if isinstance(value, dict) else [value]
    return [value for value in values if isinstance(value, np.ndarray)]


def _check_yolov3(real: Real) -> Iterator[_Check]:
    """The head says that the box is twice as wide as its 8 x 6 anchor, and scores 0.75 * 0.5."""
    head = np.array([0, 0, _LOG_2, 0, _LOG_3, 0], real).reshape(1, 6, 1, 1)
    level = {"x": head, "anchors": [8, 6], "class_num": 1, "downsample_ratio": 32}
    yield _Check("yolo_box", YoloBox, {**level, "img_size": [[32, 32]], "conf_thresh": 0.5}, [[[_BOX]], [[[0.375]]]])

    spec = {"family": "yolov3", "input_size": _SIZE, "num_classes": 1, "strides": [32], "anchors": [[[8, 6]]]}
    yield _Check("detect yolov3", Detect, {"detector": spec, "heads": [head]}, [[_BOX], [0.375], [0]])

    # With the box as the ground truth, its size is predicted exactly, and each logit of 0 costs log(2).
    truth = {"gt_box": np.array([[[0.5, 0.5, 0.5, 6 / 32]]], real), "gt_label": [[0]]}
    parts = np.array([[2 * _LOG_2 * (2 - 16 * 6 / 32**2)], [0], [-math.log(0.75)], [_LOG_2]])
    yield _Check(
        "yolo_loss", YoloLoss, {**level, **truth, "anchor_mask": [0], "ignore_thresh": 0.5}, [parts.sum(axis=0), *parts]
    )


def _check_ssd(real: Real) -> Iterator[_Check]:
    """The code says that the box is twice as wide as a prior one pixel to its left, and the logits score it 0.75."""
    prior: Array = np.array([[11, 13, 19, 19]], real)
    code = np.array([[[1 / 8, 0, _LOG_2, 0]]], real)
    logits = np.array([[[0, _LOG_3]]], real)
    yield _Check("box_coder encode", BoxCoder, {"prior_box": prior, "target_box": np.array([_BOX], real)}, [code])
    decoding = {"prior_box": prior, "target_box": code, "code_type": "decode_center_size"}
    yield _Check("box_coder decode", BoxCoder, decoding, [[[_BOX]]])

    spec = {"family": "ssd", "input_size": _SIZE, "num_classes": 2, "priors": prior / 32, "variances": [1] * 4}
    yield _Check("detect ssd", Detect, {"detector": spec, "heads": [code, logits]}, [[_BOX], [0.75], [1]])

    matching = {
        "anchor": prior / 32,
        "label": np.divide([[[0, *_BOX]]], 32),
        "cls_pred": logits.transpose(0, 2, 1),
        "variances": [1] * 4,
    }
    yield _Check("multibox_target", MultiboxTarget, matching, [code[0], [[1] * 4], [[1]]])
    parts = np.array([[(1 / 8**2 + _LOG_2**2) / 2], [-math.log(0.75)]])
    yield _Check("ssd_loss", SsdLoss, {**matching, "loc_pred": [[0] * 4]}, [parts.sum(axis=0), *parts, [1]])


def _check_other_families(real: Real) -> Iterator[_Check]:
    """Each family says in its own way that the box scores 0.375."""
    expected: list[ArrayLike] = [[_BOX], [0.375], [0]]
    grid = {"strides": [32]}
    across = [_LOG_3, 0]  # The mean of this DFL distribution is 8 pixels.
    down = [math.log(29), _LOG_3]  # The mean of this one is 3 pixels.
    finished_rows = [[*_BOX, 0.375, 0]]
    for family, fields, values in (
        ("yolov5", {**grid, "anchors": [[[16, 6]]]}, np.reshape([0, 0, 0, 0, _LOG_3, 0], (6, 1, 1))),
        ("yolov8", {**grid, "reg_max": 2}, np.reshape([*across, *down, *across, *down, math.log(0.6)], (9, 1, 1))),
        ("yolox", grid, [[0.5, 0.5, -_LOG_2, math.log(6 / 32), 0.75, 0.5]]),
        ("yolov5_decoded", {"normalized": True}, [[0.5, 0.5, 0.5, 6 / 32, 0.75, 0.5]]),
        ("yolov8_decoded", {}, [[16, 16, 16, 6, 0.375]]),
        ("end_to_end", {}, finished_rows),
    ):
        spec = {"family": family, "input_size": _SIZE, "num_classes": 1, **fields}
        yield _Check(f"detect {family}", Detect, {"detector": spec, "heads": [np.array([values], real)]}, expected)

    spec = {"family": "end_to_end", "input_size": _SIZE, "num_classes": 1}
    integers = (np.array([finished_rows]) * 8 - 100).astype(np.int8)
    yield _Check("detect int8", Detect, {"detector": spec, "heads": [Quantized(integers, 1 / 8, -100)]}, expected)


def _check_nms(real: Real) -> Iterator[_Check]:
    """The box suppresses a worse one beside it, and halves the score of one that fills half of it."""
    scores = np.array([[[0.5], [0.75]]], real)
    beside = [9, 13, 25, 19]
    yield _Check("nms", Nms, {"boxes": np.array([[beside, _BOX]], real), "scores": scores}, [[_BOX], [0.75], [0]])

    half = [8, 13, 16, 19]
    arguments = {"boxes": np.array([[half, _BOX]], real), "scores": scores, "options": {"nms": "matrix"}}
    yield _Check("matrix nms", Nms, arguments, [[_BOX, half], [0.75, 0.25], [0, 0]])


def _check_random_inputs(real: Real) -> Iterator[_Check]:
    """Yield checks against NumPy on random input, whose sizes are odd and span several of a GPU's blocks."""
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

    # There are so many candidates, many of them tied, that they are ordered in several rounds.
    scores = (random.integers(0, 64, (1, 1801, 3)) / 64).astype(np.float16)
    options = {"score_threshold": 0, "multi_label": True, "iou_threshold": 0.25}
    yield _Check("nms against NumPy", Nms, {"boxes": boxes(1801)[None], "scores": scores, "options": options})
    tensors = {"boxes": boxes(301)[None], "scores": random.random((1, 301, 3)).astype(real)}
    for method in get_args(NmsKind):
        selecting = {"multi_label": True, "nms": method, "max_detections": 20}
        yield _Check(f"{method} nms against NumPy", Nms, {**tensors, "options": selecting})

    level = {"anchors": [10, 13, 33, 23, 30, 61], "anchor_mask": [2, 1], "class_num": 3, "downsample_ratio": 8}
    truth = {"gt_box": random.uniform(0.1, 0.6, (2, 9, 4)), "gt_label": random.integers(0, 3, (2, 9))}
    arguments = {"x": normal(2, 16, 11, 13), "ignore_thresh": 0.5, "return_masks": True, "return_grad": True}
    yield _Check("yolo_loss against NumPy", YoloLoss, {**arguments, **level, **truth})

    label = np.hstack([random.integers(0, 2, (10, 1)), boxes(10)]).reshape(2, 5, 5)
    arguments = {"anchor": boxes(301), "label": label, "cls_pred": normal(2, 3, 301), "negative_mining_ratio": 2}
    yield _Check("multibox_target against NumPy", MultiboxTarget, arguments)
    yield _Check("ssd_loss against NumPy", SsdLoss, {**arguments, "loc_pred": normal(2, 301, 4)})
