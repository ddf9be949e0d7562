"""What one request may ask for. Each limit is checked before the memory or the time that it guards is taken."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from boxwright.core.budget import Budget
from boxwright.core.errors import OverLimitError
from boxwright.core.tensor_forms import WIRE_DTYPES, NumberLists
from boxwright.operations import OPERATIONS
from boxwright.postprocess.calls import Call
from boxwright_service.costs import estimate
from boxwright_service.settings import Settings

MAX_JSON_DEPTH = 1024
"""orjson's own. No request needs more than a dozen."""
MAX_LOOSE_VALUES, MAX_LOOSE_BYTES = 2**21, 2**26
"""Of JSON outside long tensors. It is parsed in one go, which these keep well under a second."""

_SMALL_BODY, _SHARE_OF_SMALL, _TIME_OF_LARGE = 2**20, 1 / 3, 4
"""A small body has that share of the memory. A larger one has so many times its time for each MiB."""
_MAX_FIELD = 100  # each of its items repeats it
_COSTLY = ("heads", "images", "truth")
TENSOR_FIELDS = {
    *(name for kind in OPERATIONS for name in kind.tensor_fields if name != "heads"),
    *("priors", "class_ids", "data", "indices", "values"),
}
"""The fields, at any depth, in which a list is a tensor. So is each list in `heads`."""
_CHECKED_TENSORS = ("anchor", "label", "gt_box", "gt_label", "gt_score", "img_size", "priors", "class_ids", "indices")
_BYTES_TO_CHECK, _BYTES_TO_WIDEN = 48, 4
"""For each value of those tensors and of true boxes, which reading checks in float64; and of a quantised one."""


@dataclass(frozen=True)
class Limits:
    """The limits on a request. Each field is the setting of the same name."""

    max_body_bytes: int
    max_json_values: int
    max_list_items: int
    max_heads: int
    max_batch: int
    max_answer_values: int
    max_answer_bytes: int
    max_candidates: int
    max_nms_pairs: int
    max_box_pairs: int
    max_cpu_seconds: float
    max_working_bytes: int
    max_requests: int
    max_bytes_in_flight: int
    stall_seconds: float

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(*(getattr(settings, field.name) for field in fields(cls)))

    def check_body(self, size: int, what: str = "The body") -> None:
        if size > self.max_body_bytes:
            raise OverLimitError(f"{what} is over the limit of {self.max_body_bytes:,} bytes (max_body_bytes).")

    def check_json(self, values: int) -> None:
        if values > self.max_json_values:
            raise OverLimitError(
                f"The JSON is over the limit of {self.max_json_values:,} values (max_json_values). "
                "Send tensors as base64 or as bytes."
            )

    def check_loose_json(self, values: int, size: int) -> None:
        if values > MAX_LOOSE_VALUES or size > MAX_LOOSE_BYTES:
            limit = f"{MAX_LOOSE_VALUES:,} values (max_loose_values)"
            if size > MAX_LOOSE_BYTES:
                limit = f"{MAX_LOOSE_BYTES:,} bytes (max_loose_bytes)"
            raise OverLimitError(
                f"Outside its tensors, the JSON is over the limit of {limit}. Lists that are ragged, or that hold null "
                "or anything else but numbers, are not a tensor. Nor is text that is not base64."
            )

    def check_batch(self, batch: int) -> None:
        if batch > self.max_batch:
            raise OverLimitError(f"A batch of {batch:,} is over the limit of {self.max_batch:,} (max_batch).")

    def check_message(self, message: Mapping[str, Any]) -> None:
        """Refuse a message with too many heads or images, before it is read."""
        lengths = {name: len(value) for name in _COSTLY if isinstance(value := message.get(name), list)}
        if (heads := lengths.pop("heads", 0)) > self.max_heads:
            raise OverLimitError(f"{heads:,} heads are over the limit of {self.max_heads:,} (max_heads).", "heads")
        self.check_batch(max(lengths.values(), default=0))

    def check_contents(self, message: Mapping[str, Any], budget: Budget) -> None:
        """Refuse a message that would take too long to read, or too much memory.

        An item of a list that is not a tensor takes as long as a hundred of a tensor's.
        """
        pending, count = deque[tuple[str, Any]]([("", message)]), 0
        while pending:
            field, value = pending.popleft()
            budget.check_time()
            if type(value) is NumberLists or (type(value) is dict and "data" in value):
                budget.reserve(_count_bytes_to_read(field, value))
            if type(value) is NumberLists:
                continue
            is_list = type(value) is list
            if is_list or next(iter(value), "").isdecimal():  # an object keyed by id is as good as a list
                count += len(value)
            if count > self.max_list_items:
                raise OverLimitError(
                    f"With {field}, the lists that are not tensors have more items than the limit of "
                    f"{self.max_list_items:,} (max_list_items).",
                    field,
                )
            for key, item in enumerate(value) if is_list else value.items():
                is_other_list = type(item) is list and field != "heads" and key not in TENSOR_FIELDS
                if is_other_list or type(item) is dict or (type(item) is NumberLists and key != "data"):
                    name = f"{field}[{key}]" if is_list else f"{field}.{key}".removeprefix(".")
                    pending.append((name[:_MAX_FIELD], item))

    def make_budget(self, body_bytes: int) -> Budget:
        """Return what a request may spend, which is in proportion to the bytes that it sent."""
        memory, seconds = self.max_working_bytes * _SHARE_OF_SMALL, self.max_cpu_seconds
        if body_bytes > _SMALL_BODY:
            memory, seconds = self.max_working_bytes, seconds * _TIME_OF_LARGE * body_bytes / _SMALL_BODY
        return Budget(self, memory, seconds)  # type: ignore[arg-type]

    def check_call(self, call: Call[Any], budget: Budget) -> int:
        """Refuse a call that is too large by its shapes. Return the most values in its answer."""
        self.check_batch(call.batch)
        cost = estimate(call)
        values = cost.answer_values
        if values > self.max_answer_values:
            raise OverLimitError(
                f"The answer could hold {values:,} values, over the limit of "
                f"{self.max_answer_values:,} (max_answer_values). {cost.hint}"
            )
        budget.answer_values = values
        budget.spend_on_matching(cost.box_pairs)
        budget.reserve(cost.working_bytes)
        return values


def _count_bytes_to_read(field: str, tensor: NumberLists | dict[str, Any]) -> int:
    """Return the memory that reading a tensor takes, beyond its data. Nothing in it has been checked yet."""
    each = _BYTES_TO_CHECK if field.startswith("truth") or field.endswith(_CHECKED_TENSORS) else 0
    if isinstance(tensor, NumberLists):
        return each * tensor.values.size
    if "scale" in tensor and not field.startswith("heads"):
        each += _BYTES_TO_WIDEN
    if isinstance(data := tensor["data"], NumberLists):
        return each * data.values.size
    dtype = WIRE_DTYPES.get(name) if isinstance(name := tensor.get("dtype"), str) else None
    return each * len(data) // dtype.itemsize if dtype is not None and isinstance(data, str | memoryview) else 0
