"""Bound the work that cannot be known from a call's shapes, by counting it as it is done, and its memory.

The server gives each request a budget. In process it is `UNLIMITED`, and nothing is refused.
"""

import math
import time
from dataclasses import dataclass

from boxwright.core.errors import OverLimitError

_BYTES_FOR_A_CANDIDATE = 34  # in the core, listed and then ranked


@dataclass
class Budget:
    """One request's limits, each named as the server's setting is, and what it has spent so far."""

    max_candidates: float = math.inf
    max_nms_pairs: float = math.inf
    max_box_pairs: float = math.inf
    max_working_bytes: float = math.inf
    max_cpu_seconds: float = math.inf
    max_answer_values: float = math.inf
    answer_values: int = 0
    nms_pairs: int = 0
    box_pairs: int = 0
    working_bytes: int = 0
    deadline: float = math.inf
    """By the working thread's own clock, which stands still while it waits for a core."""

    def start_clock(self) -> None:
        """Count this thread's time from now on."""
        self.deadline = time.thread_time() + self.max_cpu_seconds

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.thread_time() if self.deadline < math.inf else math.inf

    def check_time(self) -> None:
        """Refuse a request that has had its time. Any loop whose length a request can choose calls this."""
        if self.seconds_left < 0:
            raise OverLimitError(
                f"The request takes over {self.max_cpu_seconds:.3g} s of a processor's time, which is the limit for "
                "a body of its size (max_cpu_seconds). Send less at a time."
            )

    def check_memory(self, size: int) -> None:
        """Refuse a request that cannot have so many more bytes for a while. Call it before they are allocated."""
        if self.working_bytes + size > self.max_working_bytes:
            raise OverLimitError(
                f"The request could take {self.working_bytes + size:,} bytes of memory, over the limit of "
                f"{self.max_working_bytes:,.0f} for a body of its size (max_working_bytes). Send less at a time."
            )

    def reserve(self, size: int) -> None:
        """Do what `check_memory` does, for bytes that the request keeps until it ends."""
        self.check_memory(size)
        self.working_bytes += size

    @property
    def candidates_left(self) -> float:
        """The most that `check_candidates` would allow."""
        return min(self.max_candidates, (self.max_working_bytes - self.working_bytes) / _BYTES_FOR_A_CANDIDATE)

    def check_candidates(self, count: int) -> None:
        """Refuse an image that has too many scores to rank. Call it before they are listed."""
        if count > self.max_candidates:
            raise OverLimitError(
                f"An image has {count:,} scores that could reach the threshold, over the limit of "
                f"{self.max_candidates:,} (max_candidates). Raise options.score_threshold."
            )
        self.check_memory(count * _BYTES_FOR_A_CANDIDATE)

    def spend_on_nms(self, pairs: int) -> None:
        """Count pairs of boxes that NMS compares, and refuse the request once there are too many."""
        self.nms_pairs += pairs
        if self.nms_pairs > self.max_nms_pairs:
            raise OverLimitError(
                f"NMS would compare more pairs of boxes than the limit of {self.max_nms_pairs:,} (max_nms_pairs). "
                "Raise options.score_threshold, lower options.max_detections, or send fewer images at a time."
            )
        self.check_time()

    def spend_on_masks(self, runs: int, bytes_each: int) -> None:
        """Count a mask's run lengths, which no shape foretells, among the answer's values and in its memory."""
        if self is UNLIMITED:
            return
        self.answer_values += runs
        if self.answer_values > self.max_answer_values:
            raise OverLimitError(
                f"With the masks' run lengths, the answer is over the limit of {self.max_answer_values:,} values "
                "(max_answer_values). Lower options.max_detections, or send fewer or smaller images."
            )
        self.reserve(runs * bytes_each)
        self.check_time()

    def spend_on_matching(self, pairs: int) -> None:
        """Count comparisons with true boxes, and refuse the request once there are too many."""
        self.box_pairs += pairs
        if self.box_pairs > self.max_box_pairs:
            raise OverLimitError(
                f"The true boxes would take more comparisons than the limit of {self.max_box_pairs:,} "
                "(max_box_pairs). Send fewer at a time."
            )
        self.check_time()


UNLIMITED = Budget()
