"""Estimate what a call will cost from its shapes, before any of it is computed.

The library counts the work that shapes cannot foretell, such as NMS, as it is done. The bytes here were measured.
"""

import json
import math
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.tensor_forms import Sparse
from boxwright.core.tensors import stored_values
from boxwright.evaluation.evaluate import Evaluate
from boxwright.inspection.inspect import Inspect
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import PAIRS_FOR_A_TURN, Matching, MultiboxTarget
from boxwright.operators.prior_box import PriorBox
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import LevelCall, YoloLoss, YoloV3Loss
from boxwright.postprocess.calls import Call, Detect, Nms
from boxwright.postprocess.job import Job
from boxwright.postprocess.plan import Plan
from boxwright.specs.families import Ssd
from boxwright.specs.options import Options

_BYTES_PER_ROW = 48
_BYTES_PER_PRIOR = 96
_BYTES_PER_CLASS = 64
_BYTES_PER_KEPT_BOX = 240
_BYTES_PER_RESPONSE_VALUE = 12
_BYTES_PER_GROUND_TRUTH_BOX = 300
_BYTES_PER_MATCHED_BOX = 200
_PAIRS_FOR_PADDING = 256  # A loss pads each image's boxes to the longest list, which `box_pairs` must bound too.


class Cost(NamedTuple):
    """Upper bounds on what one call takes."""

    answer_values: int
    """The values in its response."""
    working_bytes: int
    """The memory that computing takes on a CPU, with the response's arrays."""
    box_pairs: int = 0
    """How many times a ground-truth box may be compared with something."""
    hint: str = "Send less at a time."
    """How a caller can make the response smaller."""


@singledispatch
def estimate(call: Call[Any]) -> Cost:
    """Return the most that a call can cost. Every operation registers its own estimate."""
    raise NotImplementedError(call.name)


def is_quick(call: Call[Any]) -> bool:
    """Return whether a CPU usually takes about a millisecond, and never more than a few dozen, whatever the values."""
    if type(call) is not Detect:
        return False
    job = call.job
    options = job.plan.options
    layout = job.plan.layout
    values = sum(stored_values(array.values if type(array) is Sparse else array).size for array in job.arrays)
    is_small = values <= 2**15 and job.batch <= 8 and job.batch * job.num_rows <= 2**15 and layout.num_classes <= 2**10
    method = options.nms_method
    is_plain_nms = method.compares_with != "better" and not method.decays_scores and options.overlap == "iou"
    has_costly_extras = job.crops or job.plan.prototypes or layout.is_rotated
    if not is_small or not is_plain_nms or has_costly_extras or options.max_detections > Options.max_detections:
        return False
    return _count_detection_values(job, _count_candidates(job), _count_label_values(job.plan)) <= 2**16


@estimate.register
def _estimate_detect(call: Detect) -> Cost:
    return _estimate_selection(call.job, _count_label_values(call.job.plan))


@estimate.register
def _estimate_nms(call: Nms) -> Cost:
    return _estimate_selection(call.job, extra_values=1)


@estimate.register
def _estimate_evaluate(call: Evaluate) -> Cost:
    job = call.job
    options = job.plan.options
    classes = call.spec.num_classes
    counts = [len(truth.boxes) for truth in call.truth]
    detecting = _estimate_detect(call)
    own_values = detecting.answer_values // 6 + 9 * job.batch  # A match for each detection, and counts and losses.
    size = detecting.working_bytes + own_values * _BYTES_PER_RESPONSE_VALUE + sum(counts) * _BYTES_PER_GROUND_TRUTH_BOX
    pairs = sum(counts) * min(options.max_detections, job.num_rows * (classes if options.multi_label else 1))
    if job.crops:
        pairs *= max(map(len, job.crops.frames))
    if call.has_loss and job.batch and not call.is_yolov8:  # YOLOv8's loss looks at what is left of the budget.
        padded_boxes = job.batch * max(counts)
        pairs += sum(counts) * (job.num_rows + classes) + padded_boxes * _PAIRS_FOR_PADDING
        size += _count_loss_bytes(call) + padded_boxes * _BYTES_PER_GROUND_TRUTH_BOX
    return Cost(detecting.answer_values + own_values, size, pairs, detecting.hint)


@estimate.register
def _estimate_inspect(call: Inspect) -> Cost:
    return Cost(0, 0)


@estimate.register
def _estimate_yolo_box(call: YoloBox) -> Cost:
    values = call.batch * call.num_rows * (4 + call.class_num)
    one_image = call.num_rows * (4 * call.class_num + 40) if call.batch else 0
    return Cost(values, (values + one_image) * np.dtype(call.real).itemsize)


@estimate.register
def _estimate_box_coder(call: BoxCoder) -> Cost:
    rows, columns, _ = call.output_shape
    values = rows * max(columns * 4, 1)  # JSON writes even an empty row.
    return Cost(values, 2 * (values + call.prior_box.size + call.target_box.size) * np.dtype(call.real).itemsize)


@estimate.register
def _estimate_prior_box(call: PriorBox) -> Cost:
    values = 8 * call.num_priors
    return Cost(values, 4 * values, hint="Check feature_size, which counts cells.")


@estimate.register
def _estimate_yolo_loss(call: YoloLoss) -> Cost:
    masks = call.x.size // (5 + call.class_num) + call.gt_label.size if call.return_masks else 0
    gradient = call.x.size if call.return_grad else 0
    return _estimate_level_loss(call, 5 * call.batch + masks + gradient)


@estimate.register
def _estimate_yolov3_loss(call: YoloV3Loss) -> Cost:
    return _estimate_level_loss(call, 1 + (call.x.size if call.return_grad else 0))


@estimate.register(Matching)
def _estimate_matching(call: Matching[Any]) -> Cost:
    """`multibox_target` and `ssd_loss` assign boxes to anchors in the same way."""
    anchors = len(call.priors)
    boxes = len(call.truth.labels)
    values = call.batch * (9 * anchors if isinstance(call, MultiboxTarget) else 4)
    numbers = values + _count_matching_values(anchors, call.cls_pred.shape[1])
    size = numbers * np.dtype(call.real).itemsize + boxes * _BYTES_PER_MATCHED_BOX
    return Cost(values, size, boxes * (anchors + PAIRS_FOR_A_TURN))


def _estimate_selection(job: Job, extra_values: int) -> Cost:
    """Each detection has `extra_values` beside its box, its score, its class and what the options add."""
    layout = job.plan.layout
    options = job.plan.options
    candidates = _count_candidates(job)
    values = _count_detection_values(job, candidates, extra_values)
    compared = options.nms_method.count_compared(candidates, options.max_detections, layout.num_classes)
    kept = max(options.max_detections, compared)
    size = (
        job.num_rows * (_BYTES_PER_ROW + (_BYTES_PER_PRIOR if layout.priors else 0))
        + layout.num_classes * _BYTES_PER_CLASS
        + min(candidates, kept) * _BYTES_PER_KEPT_BOX
        + values * _BYTES_PER_RESPONSE_VALUE * (8 if job.crops else 1)
    )
    return Cost(values, size if job.batch else 0, hint="Lower options.max_detections, or send fewer images at a time.")


def _count_candidates(job: Job) -> int:
    """Return the most candidates that one image can have."""
    levels = job.plan.layout.levels
    rows = 0
    for level, level_rows in zip(levels, job.plan.count_rows(job.arrays), strict=True):
        array = job.arrays[level.box.head]
        rows += min(level_rows, len(array.indices)) if type(array) is Sparse else level_rows
    return rows * (levels[0].classes.length if job.plan.options.multi_label else 1)


def _count_detection_values(job: Job, candidates: int, extra_values: int) -> int:
    """A mask's run lengths are left out, since they are counted as they are found."""
    options = job.plan.options
    layout = job.plan.layout
    each = 6 + extra_values + options.return_indices
    if options.return_class_scores:
        each += layout.num_classes
    if layout.heads_with_extras:
        level = layout.levels[0]
        each += sum(span.length for span in (level.keypoints, level.mask_coefficients) if span)
        each += 5 if level.angle else 0
    return job.batch * min(candidates, options.max_detections) * each


def _count_label_values(plan: Plan) -> int:
    """Return how many values of four bytes the longest label counts for. In JSON, one character can take twelve."""
    count: int | None = plan.for_heads.get(_count_label_values)
    if count is None:
        count = math.ceil(max((len(json.dumps(label)) for label in plan.labels or ()), default=0) / 4)
        plan.for_heads[_count_label_values] = count
    return count


def _count_loss_bytes(call: Evaluate) -> int:
    job = call.job
    is_ssd = isinstance(call.spec, Ssd)
    count = _count_matching_values if is_ssd else _count_level_values
    values = count(job.num_rows, call.spec.num_classes)
    for head, array in zip(job.plan.heads, job.arrays, strict=True):
        if is_ssd or head.channels_last or head.quantization:  # The loss reads a copy of such a head.
            values += 2 * array.size
    return values * np.dtype(job.plan.real).itemsize


def _estimate_level_loss(call: LevelCall[Any], answer_values: int) -> Cost:
    problem = call.problem
    rows = math.prod(problem.mask_shape[1:])
    boxes = len(problem.scores)
    numbers = answer_values + _count_level_values(rows, problem.class_num) + 48 * boxes
    pairs = boxes * (rows + len(problem.anchors) + problem.class_num)
    hint = "Send fewer images at a time, or do without the gradient."
    return Cost(answer_values, numbers * np.dtype(problem.real).itemsize, pairs, hint)


def _count_level_values(rows: int, classes: int) -> int:
    """Return the most numbers that one image's YOLO loss holds at once."""
    return 36 * rows + 16 * classes


def _count_matching_values(anchors: int, classes: int) -> int:
    """Return the most numbers that one image's matching to anchors, and its loss, hold at once."""
    return anchors * (3 * classes + 40)
