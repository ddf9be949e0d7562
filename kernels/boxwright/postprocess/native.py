"""The native back end: give a plan to the C++ core of `csrc/cpu`, which decodes and suppresses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.tensors import Array
from boxwright.devices.native_core import CORES
from boxwright.postprocess import structs
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.job import KeptRows
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.statuses import StatusError

_NO_LIMITS = (math.inf,) * 3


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
    core, model, settings, channels_last, _ = plan.for_options.get(_write_program) or _write_program(plan, arrays)
    if plan.has_sparse_heads:
        arrays = [
            (len(array), array.values, array.indices) if head.is_sparse else array
            for head, array in zip(plan.heads, arrays, strict=True)
        ]
    left = _NO_LIMITS
    if budget is not UNLIMITED:
        left = budget.candidates_left, budget.limits.max_nms_pairs - budget.nms_pairs, budget.seconds_left
    outcome: tuple[list[KeptRows], int, int, int, int] = core.select(
        model, settings, channels_last, arrays, fits, *left
    )
    kept, fault, culprit, max_image_candidates, pairs = outcome
    if budget is not UNLIMITED:  # if the core stopped for the budget, one of these raises
        budget.check_candidates(max_image_candidates)
        budget.spend_on_nms(pairs)
    if fault:
        raise StatusError(fault, len(kept), culprit)
    return kept


def filter_rows(plan: Plan, arrays: list[Stored]) -> list[Array]:
    """Return, for each level of dense heads, `image * rows + row` for the rows of all images that pass the gate."""
    program = plan.for_options.get(_write_program) or _write_program(plan, arrays)
    numbers: list[Array] = program.core.filter_rows(program.model, program.channels_last, arrays, plan.gate)
    return numbers


def copy_rows(plan: Plan, arrays: list[Stored], numbers: list[Array]) -> list[Array]:
    """Return, for each dense head, the `[G, depth]` stored values of the rows that `filter_rows` numbered."""
    program = plan.for_options.get(_write_program) or _write_program(plan, arrays)
    rows = [np.empty((len(own), head.shape.depth), head.dtype) for head, own in zip(plan.heads, numbers, strict=True)]
    program.core.copy_rows(program.model, program.channels_last, arrays, numbers, rows)
    return rows


def _write_program(plan: Plan, arrays: list[Stored]) -> _Program:
    """Write the structs for a plan, and keep them with it. The model's is shared by plans that differ in options."""
    written = plan.for_heads.get(_write_model) or plan.for_heads.setdefault(_write_model, _write_model(plan, arrays))
    model, channels_last, priors = written
    settings = structs.write_params(plan)
    thresholds = plan.thresholds() if plan.options.by_class else None
    if thresholds is not None:
        settings.thresholds = thresholds.ctypes.data
    program = _Program(CORES[plan.real], model, bytes(settings), channels_last, (priors, thresholds))
    plan.for_options[_write_program] = program
    return program


def _write_model(plan: Plan, arrays: list[Stored]) -> tuple[bytes, int, Array]:
    """Return the model's struct, a bit for each head that has channels last, and the priors that it points at."""
    model = structs.write_model(plan, arrays)
    priors = plan.layout.priors.table(plan.real)
    model.priors = priors.ctypes.data
    model.num_priors = len(priors)
    channels_last = sum(head.channels_last << at for at, head in enumerate(plan.heads))
    return bytes(model), channels_last, priors
