"""YOLOv8's loss, beside its floor: one softplus over the class logits.

NumPy's own softplus is `logaddexp`. `log1p(exp(z))` overflows above 88, but with AVX-512 it is much quicker.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from benchmarks.loss_workloads import yolov8_truth
from benchmarks.measure import milliseconds
from benchmarks.workloads import Workload
from boxwright import Detector
from boxwright.core.budget import UNLIMITED
from boxwright.core.validation import parse
from boxwright.evaluation.evaluate import Evaluate
from boxwright.evaluation.yolov8_loss import compute_yolov8_loss


def _compute_loss(call: Evaluate) -> object:
    return compute_yolov8_loss(call.spec, call.job, call.input_truth, call.loss_options, UNLIMITED)


def yolov8_rows(families: Mapping[str, Workload]) -> Iterator[tuple[str, ...]]:
    floors = ("`logaddexp`, ms", "Times as long", "`log1p(exp(z))`, ms", "Times as long")
    yield "YOLOv8's loss, whose target is twice a softplus", "ms, 20 boxes", *floors, "ms at 200", "ms at 2,000"
    raw = families["`yolov8`"]
    logits = np.concatenate([head[..., 64:].ravel() for head in raw.heads])
    first = Workload(raw.spec, [np.moveaxis(head, -1, 1).copy() for head in raw.heads])
    others = {name: families[name] for name in ("`yolov8`, nine int8 tensors", "`yolov8_decoded`")}
    for name, (spec, heads) in {"`yolov8`, channels last": raw, "`yolov8`, channels first": first, **others}.items():
        request = {"detector": Detector(**spec).spec, "heads": heads}
        usual, *more = (
            partial(_compute_loss, parse(Evaluate, request | {"truth": [yolov8_truth(count)]}))
            for count in (20, 200, 2000)
        )
        ours, safe, quick = milliseconds(
            usual, lambda: np.logaddexp(0, logits).sum(), lambda: np.log1p(np.exp(logits)).sum(), turns=10
        )
        figures = (ours, safe, ours / safe, quick, ours / quick, *milliseconds(*more, turns=1))
        yield name, *(f"{figure:.2f}" for figure in figures)
