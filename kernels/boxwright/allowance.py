"""Bound the work that cannot be known from a call's shapes, by counting it as it is done.

The server gives each request an allowance. In process there is none, and nothing is refused.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from boxwright.errors import OverLimitError


@dataclass
class Allowance:
    max_list_items: float = math.inf
    max_candidates: float = math.inf
    max_nms_pairs: float = math.inf
    max_box_pairs: float = math.inf
    list_items: int = 0
    nms_pairs: int = 0
    box_pairs: int = 0

    def spend_on_list(self, items: int, field: str) -> None:
        """Before they are read. Each takes a hundred times as long as one of a tensor's values."""
        self.list_items += items
        if self.list_items > self.max_list_items:
            raise OverLimitError(
                f"With {field}, the lists that are not tensors have more items than the limit of "
                f"{self.max_list_items:,} (max_list_items).",
                field,
            )

    def check_candidates(self, count: int) -> None:
        """Before one image's are listed."""
        if count > self.max_candidates:
            raise OverLimitError(
                f"An image has {count:,} scores that could reach the threshold, over the limit of "
                f"{self.max_candidates:,} (max_candidates). Raise options.score_threshold."
            )

    def spend_on_nms(self, pairs: int) -> None:
        """Before they are compared."""
        self.nms_pairs += pairs
        if self.nms_pairs > self.max_nms_pairs:
            raise OverLimitError(
                f"NMS would compare more pairs of boxes than the limit of {self.max_nms_pairs:,} (max_nms_pairs). "
                "Raise options.score_threshold, lower options.max_detections, or send fewer images at a time."
            )

    def spend_on_matching(self, pairs: int) -> None:
        self.box_pairs += pairs
        if self.box_pairs > self.max_box_pairs:
            raise OverLimitError(
                f"The true boxes would take more comparisons than the limit of {self.max_box_pairs:,} "
                "(max_box_pairs). Send fewer at a time."
            )

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Allowance] = ContextVar("allowance")
_UNLIMITED = Allowance()


def allowance() -> Allowance:
    return _current.get(_UNLIMITED)
