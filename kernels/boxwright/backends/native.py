"""The native back end: the C++ core of `csrc/cpu` for decoding and NMS, and NumPy for the rest.

The core is two modules, compiled from the same code for float32 and for float64. They are there only if Boxwright was
installed on a machine with a compiler.
"""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from boxwright.backends import structs
from boxwright.backends.backend import Backend, KeptRows
from boxwright.backends.numpy import NUMPY
from boxwright.base.arrays import Array, Real
from boxwright.base.budget import UNLIMITED, Budget
from boxwright.diagnosis.faults import FaultError
from boxwright.operators.box_coder import BoxCoder, BoxCoderResponse
from boxwright.operators.yolo_box import YoloBox, YoloBoxResponse
from boxwright.plan import Plan
from boxwright.specs.heads import Stored

CORES: dict[Real, Any] = {}
WHY_NO_CORE: str | None = None
"""If there is no core, what a user needs to know."""

_NO_LIMITS = (math.inf,) * 3

try:
    CORES = {np.float32: import_module(f"{__package__}._core32"), np.float64: import_module(f"{__package__}._core64")}
except ImportError as error:
    _cause = "was not built" if isinstance(error, ModuleNotFoundError) else f"cannot be loaded ({error})"
    WHY_NO_CORE = (
        f"The native core {_cause}, so the CPU's work is done by NumPy, which is several times slower. To get the "
        "core, install a C++ compiler and Python's headers (on Debian or Ubuntu, g++ and python3-dev), and then "
        "install Boxwright again, with pip's --force-reinstall and --no-cache-dir."
    )


class _Program(NamedTuple):
    """A plan, as the core takes it."""

    core: Any
    model: bytes
    settings: bytes
    channels_last: int
    """A bit for each head."""
    tables: tuple[Array | None, ...]
    """The arrays that the structs point at, which must live as long as they do."""


def select_rows(plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget) -> Sequence[KeptRows]:
    core, model, settings, channels_last, _ = plan.prepared.get(_write_program) or plan.prepare(_write_program, arrays)
    if plan.has_sparse_heads:
        arrays = [
            (len(array), array.values, array.indices) if head.is_sparse else array
            for head, array in zip(plan.heads, arrays, strict=True)
        ]
    left = _NO_LIMITS
    if budget is not UNLIMITED:
        left = budget.candidates_left, budget.max_nms_pairs - budget.nms_pairs, budget.seconds_left
    outcome: tuple[list[KeptRows], int, int, int, int] = core.select(
        model, settings, channels_last, arrays, fits, *left
    )
    kept, fault, culprit, most_candidates, pairs = outcome
    if budget is not UNLIMITED:  # if the core stopped for the budget, one of these raises
        budget.check_candidates(most_candidates)
        budget.spend_on_nms(pairs)
    if fault:
        raise FaultError(fault, len(kept), culprit)
    return kept


def gate_rows(plan: Plan, arrays: list[Stored]) -> list[Array]:
    """Return, for each level of dense heads, `image * rows + row` for the rows of all images that pass the gate."""
    program = plan.prepared.get(_write_program) or plan.prepare(_write_program, arrays)
    numbers: list[Array] = program.core.gate(program.model, program.channels_last, arrays, plan.gate)
    return numbers


def copy_rows(plan: Plan, arrays: list[Stored], numbers: list[Array]) -> list[Array]:
    """Return, for each dense head, the `[G, depth]` stored values of the rows that `gate_rows` numbered."""
    program = plan.prepared.get(_write_program) or plan.prepare(_write_program, arrays)
    rows = [np.empty((len(own), head.shape.depth), head.dtype) for head, own in zip(plan.heads, numbers, strict=True)]
    program.core.copy_rows(program.model, program.channels_last, arrays, numbers, rows)
    return rows


def _write_program(plan: Plan, arrays: list[Stored]) -> _Program:
    model, settings = structs.write_model(plan, arrays), structs.write_settings(plan)
    priors, thresholds = plan.layout.priors.table(plan.real), plan.thresholds() if plan.options.by_class else None
    model.priors, model.num_priors = priors.ctypes.data, len(priors)
    settings.thresholds = None if thresholds is None else thresholds.ctypes.data
    channels_last = sum(head.channels_last << at for at, head in enumerate(plan.heads))
    return _Program(CORES[plan.real], bytes(model), bytes(settings), channels_last, (priors, thresholds))


def _yolo_box(call: YoloBox, budget: Budget) -> YoloBoxResponse:
    real, (boxes, scores) = call.real, call.make_outputs()
    problem, anchors = bytes(structs.write_yolo_box(call)), np.array(call.anchors, real)
    is_finite = not boxes.size or CORES[real].yolo_box(problem, call.x, call.img_size, anchors, boxes, scores)
    return YoloBoxResponse(boxes, scores) if is_finite else call.respond(boxes, scores)


def _box_coder(call: BoxCoder, budget: Budget) -> BoxCoderResponse:
    output, priors_first = np.empty(call.output_shape, call.real), bool(call.axis and not call.encodes)
    targets = call.target_box.transpose(1, 0, 2) if priors_first else call.target_box
    if call.encodes:
        targets = np.broadcast_to(targets[:, None], output.shape)
    variances = call.variances if call.prior_box_var is None else call.prior_box_var
    tensors = [call.prior_box, np.broadcast_to(variances, call.prior_box.shape), targets]
    views = [bytes(structs.write_view(tensor.dtype)) for tensor in tensors]
    is_finite = CORES[call.real].box_coder(views, tensors, output, priors_first, call.offset, call.encodes)
    return BoxCoderResponse(output) if is_finite else call.respond(output)


NATIVE = Backend("native", "cpu", select_rows, {**NUMPY.operators, YoloBox: _yolo_box, BoxCoder: _box_coder})
