"""What one request may ask for. Each limit is checked before the memory that it guards is taken."""

from dataclasses import dataclass
from typing import Any

from boxwright.calls import Call
from boxwright.errors import OverLimitError

MAX_BOX_PAIRS = 2**30


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int
    max_answer_values: int
    max_batch: int
    max_box_pairs: int = MAX_BOX_PAIRS

    def check_body(self, size: int, what: str = "The body") -> None:
        if size > self.max_body_bytes:
            raise OverLimitError(f"{what} is over the limit of {self.max_body_bytes:,} bytes (max_body_bytes).")

    def check_batch(self, batch: int) -> None:
        if batch > self.max_batch:
            raise OverLimitError(f"A batch of {batch:,} is over the limit of {self.max_batch:,} (max_batch).")

    def check_call(self, call: Call[Any]) -> None:
        self.check_batch(call.batch)
        if call.answer_values > self.max_answer_values:
            raise OverLimitError(
                f"The answer could hold {call.answer_values:,} values, over the limit of "
                f"{self.max_answer_values:,} (max_answer_values). {call.answer_hint}"
            )
        if call.box_pairs > self.max_box_pairs:
            raise OverLimitError(
                f"The true boxes would take {call.box_pairs:,} comparisons, over the limit of "
                f"{self.max_box_pairs:,} (max_box_pairs). Send fewer images at a time."
            )
