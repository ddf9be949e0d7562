"""Build each route's request and read its answer. There is no I/O here, so both clients share all of it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any, Generic, ParamSpec, TypeVar
from urllib.parse import quote

from numpy.typing import ArrayLike

from boxwright import Detections, ops
from boxwright.core.validation import parse
from boxwright.inspection.inspect import Inspect, InspectResponse, list_unknown_heads
from boxwright.operators.box_coder import BoxCoder
from boxwright.operators.multibox_target import MultiboxTarget
from boxwright.operators.prior_box import PriorBox
from boxwright.operators.ssd_loss import SsdLoss
from boxwright.operators.yolo_box import YoloBox
from boxwright.operators.yolo_loss import YoloLoss, YoloV3Loss
from boxwright.postprocess.calls import Call, Heads, Nms, Response
from boxwright.protocol import frames
from boxwright.specs.options import merge_options
from boxwright_client.errors import ServerError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Exchange(Generic[T]):
    """A request, and how to read the body of its success. It is a POST if it has a frame."""

    path: str
    parse: Callable[[bytearray], T]
    frame: frames.Pieces | None = None

    def result(self, body: bytes) -> T:
        try:
            return self.parse(bytearray(body))  # a copy, so that the arrays can be written to
        except (ValueError, KeyError, TypeError) as error:
            raise ServerError(f"The answer to {self.path} is not Boxwright's: {error}") from error


def post(kind: type[Call[T]], message: object) -> Exchange[Response[T]]:
    """Send arguments that have been checked."""
    return Exchange(f"/v1/{kind.name}", lambda body: parse(kind.response, frames.unpack(body)), frames.pieces(message))


def _operate(kind: type[Call[T]], arguments: Mapping[str, Any]) -> Exchange[T]:
    """Build an operator's exchange. Its arguments are checked here first, so that a mistake costs no upload."""
    exchange = post(kind, parse(kind, arguments))
    return Exchange(exchange.path, lambda body: exchange.parse(body).result(), exchange.frame)


def _mirror_operator(operator: Callable[P, T], kind: type[Call[T]]) -> Callable[P, Exchange[T]]:
    """The exchange for an operator of `ops` whose parameters are the fields of `kind`."""
    parameters = signature(operator)

    @wraps(operator)
    def build(*args: P.args, **kwargs: P.kwargs) -> Exchange[T]:
        return _operate(kind, parameters.bind(*args, **kwargs).arguments)

    return build


yolo_box = _mirror_operator(ops.yolo_box, YoloBox)
box_coder = _mirror_operator(ops.box_coder, BoxCoder)
prior_box = _mirror_operator(ops.prior_box, PriorBox)
yolo_loss = _mirror_operator(ops.yolo_loss, YoloLoss)
yolov3_loss = _mirror_operator(ops.yolov3_loss, YoloV3Loss)
multibox_target = _mirror_operator(ops.multibox_target, MultiboxTarget)
ssd_loss = _mirror_operator(ops.ssd_loss, SsdLoss)


def nms(
    boxes: ArrayLike, scores: ArrayLike, options: Mapping[str, Any] | None = None, **keywords: Any
) -> Exchange[list[Detections]]:
    """Select among boxes that are already decoded, as `boxwright.ops.nms` does."""
    return _operate(Nms, {"boxes": boxes, "scores": scores, "options": merge_options(options, keywords)})


def inspect(heads: Heads, input_size: Mapping[str, int] | None = None) -> Exchange[InspectResponse]:
    """Work out which specs a network's outputs could have, as `boxwright.ops.inspect` does."""
    return _operate(Inspect, {"heads": list_unknown_heads(heads), "input_size": input_size})


def detectors() -> Exchange[list[dict[str, Any]]]:
    """Return the `name`, `family`, `input_size` and `num_classes` of each named detector."""
    return Exchange("/v1/detectors", lambda body: json.loads(body)["detectors"])


def detector(name: str) -> Exchange[dict[str, Any]]:
    """Return a named detector's or a preset's spec, which `Detector(**spec)` takes."""
    return Exchange(f"{locate_detector(name)}?assumed=true", json.loads)


def locate_detector(name: str) -> str:
    """Return the path of a named detector's or a preset's spec."""
    return f"/v1/detectors/{quote(name, safe='')}"


def info() -> Exchange[dict[str, Any]]:
    """Return the server's `version`, `backend`, `device` and `limits`."""
    return Exchange("/v1/info", json.loads)


def healthz() -> Exchange[dict[str, str]]:
    """Raise unless the server is alive."""
    return Exchange("/healthz", json.loads)


def readyz() -> Exchange[dict[str, str]]:
    """Raise unless the server is ready for requests."""
    return Exchange("/readyz", json.loads)
