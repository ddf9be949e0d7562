"""Build each route's request and read its answer. There is no I/O here, so both clients share all of it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from typing import Any, Generic, ParamSpec, TypeVar
from urllib.parse import quote

import httpx
from numpy.typing import ArrayLike

from boxwright import Detections, ops
from boxwright.calls import (
    BoxCoder,
    Call,
    Inspect,
    MultiboxTarget,
    Nms,
    PriorBox,
    Response,
    SsdLoss,
    YoloBox,
    YoloLoss,
    YoloV3Loss,
)
from boxwright.calls.detect import Heads, list_heads
from boxwright.calls.inspect import InspectResponse
from boxwright.fields import read
from boxwright.options import merge_options
from boxwright.wire import frames
from boxwright_client.errors import ServerError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Exchange(Generic[T]):
    """A request, and how to read the body of its success. It is a POST if it has a frame."""

    path: str
    parse: Callable[[bytearray], T]
    frame: frames.Pieces | None = None

    def result(self, response: httpx.Response) -> T:
        try:
            return self.parse(bytearray(response.content))  # a copy, so that the arrays can be written to
        except (ValueError, KeyError, TypeError) as error:
            raise ServerError(f"The answer to {self.path} is not Boxwright's: {error}") from error


def post(kind: type[Call[T]], message: object) -> Exchange[Response[T]]:
    """Send arguments that have been checked."""
    return Exchange(f"/v1/{kind.name}", lambda body: read(kind.response, frames.unpack(body)), frames.pieces(message))


def _operate(kind: type[Call[T]], arguments: Mapping[str, Any]) -> Exchange[T]:
    """The library checks the arguments first, so that a mistake costs no upload."""
    exchange = post(kind, read(kind, arguments))
    return Exchange(exchange.path, lambda body: exchange.parse(body).result(), exchange.frame)


def _twin(operator: Callable[P, T], kind: type[Call[T]]) -> Callable[P, Exchange[T]]:
    """The exchange for an operator of `ops` whose parameters are the fields of `kind`."""
    parameters = signature(operator)

    @wraps(operator)
    def build(*args: P.args, **kwargs: P.kwargs) -> Exchange[T]:
        return _operate(kind, parameters.bind(*args, **kwargs).arguments)

    return build


yolo_box = _twin(ops.yolo_box, YoloBox)
box_coder = _twin(ops.box_coder, BoxCoder)
prior_box = _twin(ops.prior_box, PriorBox)
yolo_loss = _twin(ops.yolo_loss, YoloLoss)
yolov3_loss = _twin(ops.yolov3_loss, YoloV3Loss)
multibox_target = _twin(ops.multibox_target, MultiboxTarget)
ssd_loss = _twin(ops.ssd_loss, SsdLoss)


def nms(
    boxes: ArrayLike, scores: ArrayLike, options: Mapping[str, Any] | None = None, **keywords: Any
) -> Exchange[list[Detections]]:
    """As `boxwright.ops.nms`."""
    return _operate(Nms, {"boxes": boxes, "scores": scores, "options": merge_options(options, keywords)})


def inspect(heads: Heads, input_size: Mapping[str, int] | None = None) -> Exchange[InspectResponse]:
    """As `boxwright.ops.inspect`."""
    return _operate(Inspect, {"heads": list_heads(heads), "input_size": input_size})


def detectors() -> Exchange[list[dict[str, Any]]]:
    """The `name`, `family`, `input_size` and `num_classes` of each named detector."""
    return Exchange("/v1/detectors", lambda body: json.loads(body)["detectors"])


def detector(name: str) -> Exchange[dict[str, Any]]:
    """A named detector's or a preset's spec, which `Detector(**spec)` takes."""
    return Exchange(f"/v1/detectors/{quote(name, safe='')}", json.loads)


def info() -> Exchange[dict[str, Any]]:
    """The server's `version`, `backend`, `device` and `limits`."""
    return Exchange("/v1/info", json.loads)


def healthz() -> Exchange[dict[str, str]]:
    """Raise unless the server is alive."""
    return Exchange("/healthz", json.loads)


def readyz() -> Exchange[dict[str, str]]:
    """Raise unless the server is ready for requests."""
    return Exchange("/readyz", json.loads)
