"""`inspect` on shapes that no network has."""

import numpy as np
import pytest

from boxwright import Detector, ops
from tests.library.test_inspect import size

hypothesis = pytest.importorskip("hypothesis")  # a machine that checks a GPU need not have it
st = hypothesis.strategies

LENGTHS = st.sampled_from([0, 1, 2, 3, 4, 5, 6, 7, 12, 18, 21, 70])


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
@hypothesis.settings(max_examples=400, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    st.lists(LENGTHS, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), LENGTHS), max_size=2),
    st.sampled_from([0, 1, 1, 2]),
    st.sampled_from([0.0, 1.0, 1e308, np.nan]),
    st.sampled_from([None, size(32, 64)["input_size"], size(2**31 - 1, 1)["input_size"]]),
)
def test_whatever_it_offers_fits_the_heads(shape, changes, batch, scale, input_size):
    shapes = [shape, *([length if axis == at else own for axis, own in enumerate(shape)] for at, length in changes)]
    heads = [np.random.default_rng(0).random((batch, *one)) * scale for one in shapes]
    for candidate in ops.inspect(heads, input_size).candidates:
        assert not set(candidate.missing) & set(candidate.detector)
        if not candidate.missing:
            assert len(Detector(**candidate.detector).detect(list(map(np.zeros_like, heads)))) in (batch, 1, *shape)
