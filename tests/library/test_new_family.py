"""The family that docs/architecture.md adds works on every back end, though none has heard of it."""

import re

import numpy as np
import pytest

from boxwright import BadShapeError, Detector
from boxwright.specs import families, reading
from tests.manual import code_block


@pytest.fixture
def detector(monkeypatch):
    exec(code_block("@dataclass", page="docs/architecture.md"), names := dict(vars(families)))
    monkeypatch.setitem(reading.FAMILIES, "nanodet_plus", names["NanoDetPlus"])
    return Detector(family="nanodet_plus", input_size={"height": 64, "width": 128}, num_classes=3)


def test_it_decodes(detector, backend):
    head = np.zeros((1, 8 * 16 + 4 * 8 + 2 * 4 + 1 * 2, 3 + 32), "f4")
    row = 8 * 16 + 2 * 8 + 5  # stride 16, two cells down and five across: the point (80, 32)
    head[0, row, 2] = 0.75
    head[0, row, [3 + 1, 3 + 8 + 2, 3 + 16 + 0, 3 + 16 + 1, 3 + 24 + 1]] = 50  # distances of 1, 2, 0.5 and 1
    (found,) = detector.detect([head], backend=backend)
    assert (found.class_ids.tolist(), found.scores.tolist()) == ([2], [0.75])
    np.testing.assert_allclose(found.boxes, [[64, 0, 88, 48]], atol=1e-4)


def test_it_explains_a_wrong_shape(detector):
    with pytest.raises(BadShapeError, match=re.escape("[N, 170, 35]")):
        detector.detect([np.zeros((1, 168, 35), "f4")])
