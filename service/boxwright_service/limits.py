"""What one request may ask for. Each limit is checked before the memory or the time that it guards is taken."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from boxwright.base.budget import Budget
from boxwright.calls import CALLS
from boxwright.errors import OverLimitError
from boxwright.operators.call import Call
from boxwright_service.settings import Settings

_COSTLY = ("heads", "images", "truth")
_TENSORS = {
    *(name for kind in CALLS for name in kind.tensor_fields if name != "heads"),
    *("priors", "class_ids", "data", "indices", "values"),
}
"""The fields, at any depth, in which a list is a tensor. So is each list in `heads`."""


@dataclass(frozen=True)
class Limits:
    """The limits on a request. Each field is the setting of the same name."""

    max_body_bytes: int
    max_json_values: int
    max_list_items: int
    max_heads: int
    max_batch: int
    max_answer_values: int
    max_candidates: int
    max_nms_pairs: int
    max_box_pairs: int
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

    def check_batch(self, batch: int) -> None:
        if batch > self.max_batch:
            raise OverLimitError(f"A batch of {batch:,} is over the limit of {self.max_batch:,} (max_batch).")

    def check_message(self, message: Mapping[str, Any]) -> None:
        """Refuse a message whose lists are too long, before it is read. Heads, images and truth cost most."""
        lengths = {name: len(value) for name in _COSTLY if isinstance(value := message.get(name), list)}
        if (heads := lengths.pop("heads", 0)) > self.max_heads:
            raise OverLimitError(f"{heads:,} heads are over the limit of {self.max_heads:,} (max_heads).", "heads")
        self.check_batch(max(lengths.values(), default=0))
        self.check_lists(message)

    def check_lists(self, message: Mapping[str, Any]) -> None:
        """Count the items of the lists that are not tensors. Each takes as long to read as a hundred of a tensor's."""
        pending, count = deque[tuple[str, Any]]([("", message)]), 0
        while pending:
            field, value = pending.popleft()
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
                if type(item) is dict or (type(item) is list and field != "heads" and key not in _TENSORS):
                    pending.append((f"{field}[{key}]" if is_list else f"{field}.{key}".removeprefix("."), item))

    def make_budget(self) -> Budget:
        return Budget(self.max_candidates, self.max_nms_pairs, self.max_box_pairs)

    def check_call(self, call: Call[Any], budget: Budget) -> None:
        self.check_batch(call.batch)
        if call.answer_values > self.max_answer_values:
            raise OverLimitError(
                f"The answer could hold {call.answer_values:,} values, over the limit of "
                f"{self.max_answer_values:,} (max_answer_values). {call.answer_hint}"
            )
        budget.spend_on_matching(call.box_pairs)
