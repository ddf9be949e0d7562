"""A spec that comes with each request is parsed once, and never mistaken for another."""

import weakref

import numpy as np
import pytest

from boxwright import BadArgumentError
from boxwright.protocol.frames import pack_frame, unpack_frame
from boxwright.specs.parsing import parse_spec_cached
from tests.support.samples import SSD, YOLO


def received(spec):
    return parse_spec_cached(unpack_frame(pack_frame(spec)), "detector")


def test_equal_messages_share_a_spec_and_no_others_do():
    priors = np.float32(SSD["priors"])
    first = received(SSD | {"priors": priors})
    assert received(SSD | {"priors": priors.copy()}) is first
    priors[6, 3] = 0.75
    assert (received(SSD | {"priors": priors}).priors[6, 3], first.priors[6, 3]) == (0.75, np.float32(0.6))


def test_a_spec_does_not_change_with_the_array_that_it_came_from():
    priors = np.array(SSD["priors"])
    spec = parse_spec_cached(SSD | {"priors": priors}, "detector")
    priors[:] = 0
    assert spec.priors.tolist() == SSD["priors"]


@pytest.mark.parametrize("value", [1, 1.0, lambda: True])
def test_a_value_that_only_equals_a_good_one_is_still_rejected(value):
    parse_spec_cached(YOLO | {"activated": True}, "detector")
    with pytest.raises(BadArgumentError, match="activated must be true or false"):
        parse_spec_cached(YOLO | {"activated": value}, "detector")


def test_only_a_few_small_specs_are_kept():
    huge = weakref.ref(received(YOLO | {"input_size": {"height": 2**13, "width": 2**13}}))
    assert huge() is None
    kept = [weakref.ref(received(YOLO | {"num_classes": count})) for count in range(1, 101)]
    assert [spec() is not None for spec in kept] == [False] * 68 + [True] * 32
