"""Check that a peer found what Boxwright did, before either is timed."""

import numpy as np

from boxwright import Detections
from boxwright.core.tensors import Array


def as_rows(found: Detections) -> Array:
    """`[K, 6]`: class, score and corners."""
    return np.column_stack([found.class_ids, found.scores, found.boxes])


def assert_same_rows(ours: Detections, rows: Array) -> None:
    """Peers have orders of their own, so rows are paired by nearness."""
    assert len(ours) == len(rows) > 0, f"{len(ours)} detections, against the peer's {len(rows)}"
    pairs = np.isclose(as_rows(ours)[:, None], rows, rtol=1e-5, atol=[0, 1e-6, 1e-3, 1e-3, 1e-3, 1e-3]).all(axis=2)
    assert (pairs.sum(axis=0) == 1).all(), "the detections differ from the peer's"
    assert (pairs.sum(axis=1) == 1).all(), "the detections differ from the peer's"
