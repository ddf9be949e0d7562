import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, NotFiniteError, ops
from tests.recorded import from_paddle
from tests.support.samples import assert_close

PRIORS = np.array([[10.0, 10, 30, 50], [0, 5, 8, 9], [40, 40, 90, 60]])
TARGETS = np.array([[12.0, 8, 28, 44], [1, 2, 3, 4]])
DECODE = {"code_type": "decode_center_size"}


@pytest.mark.parametrize(("arguments", "wanted"), from_paddle("box_coder"))
def test_matches_paddle(backend, arguments, wanted):
    got = ops.box_coder(**arguments, backend=backend)
    tolerance = 1e-12 if got.dtype == np.float64 else 2e-5
    assert_close(got, wanted["output_box"], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("normalized", "shift"), [(True, 0), (False, -0.5)])
def test_a_round_trip_returns_the_boxes(backend, normalized, shift):
    common = {"box_normalized": normalized, "backend": backend}
    codes = ops.box_coder(PRIORS, TARGETS, variance=[0.1, 0.1, 0.2, 0.2], **common)
    boxes = ops.box_coder(PRIORS, codes, prior_box_var=[0.1, 0.1, 0.2, 0.2], **DECODE, **common)
    np.testing.assert_allclose(boxes, np.broadcast_to(TARGETS[:, None] + shift, (2, 3, 4)), rtol=1e-12)


def test_nothing_to_encode(backend):
    assert ops.box_coder(PRIORS, [], backend=backend).shape == (0, 3, 4)
    assert ops.box_coder([], TARGETS, backend=backend).shape == (2, 0, 4)


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"target_box": [[0, 0, 1, 1], [5, 0, 5, 1]]}, "target_box", "target_box[1] has no width"),
        ({"prior_box": [[0, 0, 1, 1], [0, 3, 1, 3]]}, "prior_box", "prior_box[1] has no height"),
        ({"prior_box": [[0, 0, 1, 1], [0, np.nan, 1, 3]]}, "prior_box", "prior_box[1, 1] is nan"),
        ({"variance": [1, 1, 0, 1]}, "variance", "variance[2] is 0"),
        ({"prior_box_var": [[1] * 4, [1] * 4, [1, 0, 1, 1]]}, "prior_box_var", "prior_box_var[2, 1] is 0"),
        ({"target_box": [[[0] * 4, [0] * 4, [0, 0, 0, 500]]], **DECODE}, "target_box", "target_box[0, 2, 3] is 500"),
    ],
)
def test_a_result_that_is_not_finite_names_its_cause(backend, change, field, words):
    with pytest.raises(NotFiniteError) as caught:
        ops.box_coder(**{"prior_box": PRIORS, "target_box": TARGETS} | change, backend=backend)
    assert caught.value.field == field
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"target_box": np.zeros((3, 2, 4)), **DECODE}, BadShapeError, "but prior_box and axis imply [N, 3, 4]"),
        ({"target_box": np.zeros((2, 3, 4)), "axis": 1, **DECODE}, BadShapeError, "imply [3, N, 4]"),
        ({"prior_box_var": np.ones((2, 4))}, BadShapeError, "[2, 4], but prior_box implies [4] or [3, 4]"),
        ({"prior_box_var": [1] * 4, "variance": [1] * 4}, BadArgumentError, "not both"),
        ({"variance": [1] * 3}, BadArgumentError, "variance must be a list of 4, not a list of 3"),
        ({"axis": True}, BadArgumentError, "axis must be 0 or 1"),
    ],
)
def test_bad_arguments(change, kind, words):
    with pytest.raises(kind) as caught:
        ops.box_coder(**{"prior_box": PRIORS, "target_box": TARGETS} | change)
    assert words in str(caught.value)
