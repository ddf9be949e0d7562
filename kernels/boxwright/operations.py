"""The table of operations, and how any of them is parsed and computed.

The server's routes and its OpenAPI schema, the SDK's methods and the self-test all follow from this table.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.errors import ShapeMismatchError
from boxwright.core.tensor_forms import parse_heads
from boxwright.core.validation import parse
from boxwright.evaluation.evaluate import Evaluate
from boxwright.inspection.hints import add_advice
from boxwright.inspection.inspect import Inspect
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import MultiboxTarget
from boxwright.operators.prior_box import PriorBox
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import YoloLoss, YoloV3Loss
from boxwright.postprocess.backend import Backend
from boxwright.postprocess.calls import Call, Detect, Nms, Response, Result
from boxwright.specs.parsing import parse_spec_cached

AnyCall = TypeVar("AnyCall", bound=Call[Any])

OPERATIONS: tuple[type[Call[Any]], ...] = (
    Detect,
    Evaluate,
    Inspect,
    Nms,
    YoloBox,
    BoxCoder,
    PriorBox,
    YoloLoss,
    YoloV3Loss,
    MultiboxTarget,
    SsdLoss,
)


def parse_call(kind: type[AnyCall], arguments: Mapping[str, Any]) -> AnyCall:
    """Check an operation's arguments. The library, the SDK and the server all do it here, so they refuse alike."""
    try:
        return parse(kind, arguments)
    except ShapeMismatchError as error:
        spec = parse_spec_cached(arguments["detector"], "detector")
        raise add_advice(error, spec, parse_heads(arguments["heads"], "heads")) from None


def compute(call: Call[Result], backend: Backend, budget: Budget = UNLIMITED) -> Response[Result]:
    """Compute a parsed call. With the back end `auto`, a small one goes to the CPU."""
    if backend.for_small_calls:
        backend = backend.choose(call.work, on_gpu=call.on_gpu)
    with np.errstate(all="ignore"):  # Overflow is routine, as in sigmoid(-100), and each operation checks its results.
        return call.compute(backend, budget)
