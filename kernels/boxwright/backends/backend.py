"""What a back end is, and the steps around it that are the same for all three."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from boxwright.backends.extras import Extras
from boxwright.base.arrays import Array, first_not_finite, not_finite_error
from boxwright.base.budget import UNLIMITED, Budget
from boxwright.diagnosis.faults import FaultError, RowValues, explain_fault
from boxwright.diagnosis.verdict import judge
from boxwright.evaluation.arguments import Evaluate
from boxwright.evaluation.matching import evaluate
from boxwright.operators.call import Call, Response, Result
from boxwright.operators.detect import Detect
from boxwright.operators.selecting import DetectionsResponse, Selecting
from boxwright.plan import Plan
from boxwright.results.detections import Detections
from boxwright.specs.heads import Stored

if TYPE_CHECKING:
    from boxwright.backends.cuda.gpu import Gpu


class KeptRows(NamedTuple):
    """One image's `K` detections, best first, in the plan's `real` type. A plain tuple of these will do."""

    boxes: Array
    scores: Array
    class_ids: Array
    truncated: bool
    class_scores: Array | None
    rows: Array
    """Each detection's row, counted through all the levels."""


Select = Callable[[Plan, list[Stored], Array | None, Budget], Sequence[KeptRows]]
"""Runs a plan on its heads' values, given each image's fit if there are images. It may raise `FaultError`."""
Operator = Callable[[Any, Budget], Response[Any]]
"""Computes a call that needs no plan."""


@dataclass(frozen=True)
class Backend:
    """One way to compute: `select` for `detect` and `nms`, and a function for each of the other operators."""

    name: str
    device: str
    select: Select
    operators: Mapping[type[Call[Any]], Operator]
    gpu: "Gpu | None" = None
    for_small_calls: "Backend | None" = None
    """With `auto` on a GPU, the CPU's back end."""
    least_work: int = 0
    """A call with fewer values than this goes to `for_small_calls`, unless its tensors are on the GPU already."""

    def run(self, call: Call[Result], budget: Budget = UNLIMITED) -> Response[Result]:
        """Compute a call whose arguments have been checked."""
        if self.for_small_calls and self.choose(call.work, on_gpu=call.on_gpu) is not self:
            return self.for_small_calls.run(call, budget)
        if type(call) is Detect:  # each back end's `select` sees to its own overflows
            return cast(Response[Result], self._compute(call, budget))
        with np.errstate(all="ignore"):  # overflow is routine, as in sigmoid(-100), and operators check their results
            return cast(Response[Result], self._compute(call, budget))

    def choose(self, work: int, *, on_gpu: bool) -> "Backend":
        """Return the back end that takes a call of so many values."""
        return self.for_small_calls if self.for_small_calls and work < self.least_work and not on_gpu else self

    def _compute(self, call: Call[Any], budget: Budget) -> Response[Any]:
        if not isinstance(call, Selecting):
            return self.operators[type(call)](call, budget)
        results = self.find_detections(call.plan, call.arrays, call.fits, budget, call.prototypes)
        notices = judge(call.plan, call.arrays, results, call.request) if isinstance(call, Detect) else ()
        if call.crops:
            results = call.crops.merge(
                results, call.plan.options.merge_threshold, call.plan.options.class_agnostic, budget
            )
        response = DetectionsResponse(tuple(results), notices)
        if isinstance(call, Evaluate):
            return evaluate(call, response, lambda loss: self.operators[type(loss)](loss, budget), budget)
        return response

    def find_detections(
        self, plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget, prototypes: Stored = None
    ) -> list[Detections]:
        """Run a plan, and finish each image's kept rows."""
        is_empty, results = not arrays[0].size and not any(array.size for array in arrays), list[Detections]()
        extras = Extras(plan, arrays, prototypes, fits, budget) if plan.layout.heads_with_extras else None
        fits = None if extras and plan.layout.is_rotated else fits
        try:
            kept = _keep_nothing(plan, len(arrays[0])) if is_empty else self.select(plan, arrays, fits, budget)
            for boxes, scores, class_ids, truncated, class_scores, rows in kept:
                # A score of minus infinity masks a class, and is harmless unless it would be returned.
                if class_scores is not None and (position := first_not_finite(class_scores)):
                    raise not_finite_error(RowValues(plan, arrays, len(results), rows.item(position[0])).scores())
                if plan.box_type is not plan.score_type:
                    boxes, scores = boxes.astype(plan.box_type), scores.astype(plan.score_type)
                    class_scores = None if class_scores is None else class_scores.astype(plan.score_type)
                found = object.__new__(Detections)  # whose own way to set a dozen frozen fields takes microseconds
                fields = vars(found)
                fields.update(
                    boxes=boxes, scores=scores, class_ids=class_ids, truncated=truncated, class_scores=class_scores
                )
                if plan.labels is not None:
                    fields["labels"] = _look_up(plan.labels, class_ids.tolist())
                if plan.options.return_indices or not plan.canvas:
                    fields["indices"] = rows
                stay = extras.finish(len(results), fields, rows) if extras else None
                results.append(found if stay is None else found[stay])
        except FaultError as error:
            raise explain_fault(plan, arrays, error) from None
        return results


def _look_up(labels: tuple[str, ...], class_ids: list[int]) -> tuple[str, ...]:
    if len(class_ids) > 1:  # otherwise `itemgetter` gives no tuple
        return cast(tuple[str, ...], itemgetter(*class_ids)(labels))
    return tuple(map(labels.__getitem__, class_ids))


def _keep_nothing(plan: Plan, batch: int) -> list[KeptRows]:
    """With no values there is nothing to bound a spec's sizes, so no back end builds its tables."""
    real, num_classes = plan.real, plan.layout.num_classes
    class_scores = np.empty((0, num_classes), real) if plan.options.return_class_scores else None
    nothing = np.empty(0, np.int64)
    return [KeptRows(np.empty((0, 4), real), np.empty(0, real), nothing, False, class_scores, nothing)] * batch
