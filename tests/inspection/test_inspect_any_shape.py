"""`inspect` on shapes that no network has."""

import numpy as np
import pytest

from boxwright import ops
from tests.inspection.test_inspect import size
from tests.support.advice import decode_silently

hypothesis = pytest.importorskip("hypothesis")  # a machine that checks a GPU need not have it
st = hypothesis.strategies

LENGTHS = st.sampled_from([0, 1, 2, 3, 4, 5, 6, 7, 12, 18, 21, 70])
INPUT_SIZE = size(32, 64)["input_size"]


def make_heads(shapes, scale):
    """Return values that the families could have: most are near 0, as scores are, and the first four are not."""
    random = np.random.default_rng(0)
    heads = [random.random(shape) ** 40 for shape in shapes]
    for head in heads:
        if head.ndim > 1:
            head[..., :4] = random.random(head[..., :4].shape) * scale
    return heads


@hypothesis.settings(max_examples=400, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    st.lists(LENGTHS, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), LENGTHS), max_size=2),
    st.sampled_from([0, 1, 1, 2]),
    st.sampled_from([0.0, 1.0, 30.0, 1e308, np.nan]),
    st.sampled_from([None, INPUT_SIZE, size(2**31 - 1, 1)["input_size"]]),
)
@hypothesis.example([42, 7], [], 2, 30.0, INPUT_SIZE)
@hypothesis.example([2, 1, 5], [(1, 4)], 1, 0.0, INPUT_SIZE)
def test_whatever_it_offers_fits_the_heads(shape, changes, batch, scale, input_size):
    """Each whole spec decodes these very values with no warning, and takes the first axis for the batch."""
    shapes = [(batch, *shape)]
    for changed_axis, new_length in changes:
        changed = [new_length if axis == changed_axis else length for axis, length in enumerate(shape)]
        shapes.append((batch, *changed))
    heads = make_heads(shapes, scale)
    for candidate in ops.inspect(heads, input_size).candidates:
        assert not set(candidate.missing) & set(candidate.detector)
        if not candidate.missing:
            results = decode_silently(candidate.detector, heads)
            assert len(results) in list_batch_sizes(heads[0].shape), candidate


def list_batch_sizes(shape):
    """Two axes are one image's rows and channels. With more, the batch is first, or follows a spare axis of 1."""
    if len(shape) <= 2:
        return [1]
    return shape[:2] if len(shape) > 3 and shape[0] == 1 else shape[:1]
