"""What one request may ask for. Each limit is checked before the memory or the time that it guards is taken."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from boxwright.allowance import Allowance, allowance
from boxwright.calls import Call
from boxwright.errors import OverLimitError
from boxwright_service.settings import Settings

_COSTLY = ("heads", "images", "truth")


@dataclass(frozen=True)
class Limits:
    """Each is the setting of its name."""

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
    def of(cls, settings: Settings) -> Self:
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
        """Before it is read. Each item of these lists takes far longer than another's."""
        lengths = {name: len(value) for name in _COSTLY if isinstance(value := message.get(name), list)}
        if (heads := lengths.pop("heads", 0)) > self.max_heads:
            raise OverLimitError(f"{heads:,} heads are over the limit of {self.max_heads:,} (max_heads).", "heads")
        self.check_batch(max(lengths.values(), default=0))

    def allowance(self) -> Allowance:
        return Allowance(self.max_list_items, self.max_candidates, self.max_nms_pairs, self.max_box_pairs)

    def check_call(self, call: Call[Any]) -> None:
        self.check_batch(call.batch)
        if call.answer_values > self.max_answer_values:
            raise OverLimitError(
                f"The answer could hold {call.answer_values:,} values, over the limit of "
                f"{self.max_answer_values:,} (max_answer_values). {call.answer_hint}"
            )
        allowance().spend_on_matching(call.box_pairs)
