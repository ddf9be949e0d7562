"""One module an operator: its checked arguments and its response. Nothing here computes."""

from typing import Any

from boxwright.calls.base import Call, Response
from boxwright.calls.box_coder import BoxCoder
from boxwright.calls.detect import Detect
from boxwright.calls.nms import Nms
from boxwright.calls.yolo_box import YoloBox

CALLS: tuple[type[Call[Any]], ...] = (Detect, Nms, YoloBox, BoxCoder)

__all__ = ["CALLS", "BoxCoder", "Call", "Detect", "Nms", "Response", "YoloBox"]
