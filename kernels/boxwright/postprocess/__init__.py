"""From heads to detections: `prepare` checks and plans a call, and `run` gives it to a back end."""

from boxwright.postprocess.backend import CPU, Backend
from boxwright.postprocess.calls import Call, Detect, DetectionsResponse, Heads, Nms, list_heads, may_be_stack
from boxwright.postprocess.checks.verdict import CODES, HEAD_CODES, check_heads
from boxwright.postprocess.job import Job
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.sparse_heads import to_sparse_heads

__all__ = [
    "CODES",
    "CPU",
    "HEAD_CODES",
    "Backend",
    "Call",
    "Detect",
    "DetectionsResponse",
    "Heads",
    "Job",
    "Nms",
    "Plan",
    "check_heads",
    "list_heads",
    "may_be_stack",
    "to_sparse_heads",
]
