"""An input whose size follows the image, through a server."""

import numpy as np
import pytest

from boxwright import Detector
from tests.models.test_sizing import TO_STRIDE, make_raw_heads
from tests.support.maker_samples import blank


def test_the_sdk_and_evaluate_follow_the_images_input_size(url, call):
    detector = Detector(preset="yolov8", num_classes=1, sizing=TO_STRIDE)
    fixed = Detector(preset="yolov8", num_classes=1, input_size={"height": 224, "width": 640})
    _, images = detector.preprocess([blank(200, 640)])
    heads = make_raw_heads(224, 640)
    (found,) = call(url, "detect", detector, heads, images)
    np.testing.assert_allclose(found.boxes, [[0, 4, 112, 132]], atol=1e-3)
    truth = [{"boxes": [[5, 5, 110, 130]], "class_ids": [0]}]
    (result,) = call(url, "evaluate", detector, heads, images, truth=truth)
    (expected,) = fixed.evaluate(heads, [{"height": 200, "width": 640}], truth=truth)
    assert result.loss == pytest.approx(expected.loss, rel=1e-5)
