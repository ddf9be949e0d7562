"""Bound the work that cannot be known from a call's shapes, by counting it as it is done.

The server gives each request a budget. In process it is `UNLIMITED`, and nothing is refused.
"""

import math
from dataclasses import dataclass

from boxwright.errors import OverLimitError


@dataclass
class Budget:
    """One request's limits, each named as the server's setting is, and what it has spent so far."""

    max_candidates: float = math.inf
    max_nms_pairs: float = math.inf
    max_box_pairs: float = math.inf
    nms_pairs: int = 0
    box_pairs: int = 0

    def check_candidates(self, count: int) -> None:
        """Refuse an image that has too many scores to rank. Call it before they are listed."""
        if count > self.max_candidates:
            raise OverLimitError(
                f"An image has {count:,} scores that could reach the threshold, over the limit of "
                f"{self.max_candidates:,} (max_candidates). Raise options.score_threshold."
            )

    def spend_on_nms(self, pairs: int) -> None:
        """Count pairs of boxes that NMS compares, and refuse the request once there are too many."""
        self.nms_pairs += pairs
        if self.nms_pairs > self.max_nms_pairs:
            raise OverLimitError(
                f"NMS would compare more pairs of boxes than the limit of {self.max_nms_pairs:,} (max_nms_pairs). "
                "Raise options.score_threshold, lower options.max_detections, or send fewer images at a time."
            )

    def spend_on_matching(self, pairs: int) -> None:
        """Count comparisons with true boxes, and refuse the request once there are too many."""
        self.box_pairs += pairs
        if self.box_pairs > self.max_box_pairs:
            raise OverLimitError(
                f"The true boxes would take more comparisons than the limit of {self.max_box_pairs:,} "
                "(max_box_pairs). Send fewer at a time."
            )


UNLIMITED = Budget()
