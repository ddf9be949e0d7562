"""The makers' resize rules, against what their own code gave, and inputs whose size follows the image."""

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector
from boxwright.core.validation import as_mapping
from tests.recorded.cases import load
from tests.support.maker_samples import blank, save_named

((RECORDED, PLACEMENTS),) = load("makers", "placement")
SQUARE = {"height": 640, "width": 640}
TORCHVISION = {"short_side": 800, "long_side": 1333, "rounding": "down", "multiple": 32}
DETR = {"short_side": 800, "long_side": 1333, "rounding": "detr", "dynamic": True}
TO_STRIDE = {"multiple": 32, "dynamic": True}
RULES = {
    "torchvision": {"resize": "letterbox_top_left", "sizing": {**TORCHVISION, "dynamic": True}},
    "ultralytics": {"resize": "letterbox", "sizing": TO_STRIDE},
    "detr": {"resize": "stretch", "sizing": DETR},
    "yolos": {"resize": "stretch", "sizing": {**DETR, "multiple": 16}},
}
MASK_PIXELS = {"color_order": "grey", "dtype": "uint8", "pad_value": 0, "interpolation": "nearest"}


def make_finder(**fields):
    return Detector(**{"family": "end_to_end", "num_classes": 1, "input_size": SQUARE, **fields})


def outline(plane):
    rows = np.flatnonzero(plane.any(axis=1))
    columns = np.flatnonzero(plane.any(axis=0))
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def make_raw_heads(height, width):
    """Return YOLOv8's raw levels for one class, with one box: 2 strides about the center (48, 80)."""
    heads = [np.full((1, 65, height // stride, width // stride), -9, np.float32) for stride in (8, 16, 32)]
    for head in heads:
        head[0, 2:64:16] = 20
    heads[2][0, 64, 2, 1] = 3
    return heads


@pytest.mark.parametrize("maker", RULES)
def test_each_image_lies_where_its_maker_puts_it_and_comes_back(maker):
    detector = make_finder(**RULES[maker], preprocessing=MASK_PIXELS)
    for (height, width), placement in zip(RECORDED["sizes"], PLACEMENTS[maker], strict=True):
        input_height, input_width, top, left, new_height, new_width = placement
        batch, images = detector.preprocess([blank(height, width, 255)])
        assert batch.shape[2:] == (input_height, input_width)
        corners = [left, top, left + new_width, top + new_height]
        assert outline(batch[0, 0]) == corners
        (found,) = detector.detect([np.array([[[*corners, 0.9, 0]]])], images, clip=False)
        np.testing.assert_allclose(found.boxes, [[0, 0, width, height]], atol=1e-9)


def test_torchvisions_rule_needs_only_the_images_size():
    for (height, width), placement in zip(RECORDED["sizes"], PLACEMENTS["torchvision"], strict=True):
        size = {"height": placement[0], "width": placement[1]}
        detector = make_finder(resize="letterbox_top_left", sizing=TORCHVISION, input_size=size)
        head = np.array([[[0, 0, placement[5], placement[4], 0.9, 0]]])
        (found,) = detector.detect([head], [{"height": height, "width": width}], clip=False)
        np.testing.assert_allclose(found.boxes, [[0, 0, width, height]], atol=1e-9)


@pytest.mark.parametrize("preset", ["retinanet", "fcos"])
def test_torchvisions_presets_use_its_rule_only_where_it_gives_their_size(preset):
    def measure(height, width, **fields):
        detector = Detector(preset=preset, input_size={"height": 768, "width": 1344}, **fields)
        copy = Detector(**as_mapping(detector.spec))
        (image,) = copy.preprocess([blank(height, width)])[1]
        return round(image.get("scale_x", 0) * width), round(image.get("scale_y", 0) * height)

    assert measure(1080, 1920) == (1333, 749)
    assert measure(1080, 1920, sizing=None) == (1344, 756)
    assert measure(500, 500) == (768, 768)
    assert Detector(preset=preset, resize="letterbox").spec.sizing is None


@pytest.mark.parametrize("maker", RULES)
def test_a_batch_of_several_shapes_comes_back(maker):
    detector = make_finder(**RULES[maker], preprocessing=MASK_PIXELS)
    sizes = [(300, 900), (428, 640), (700, 500)]
    batch, images = detector.preprocess([blank(*size, 255) for size in sizes])
    head = np.array([[[*outline(planes[0]), 0.9, 0]] for planes in batch])
    for found, (height, width) in zip(detector.detect([head], images, clip=False), sizes, strict=True):
        np.testing.assert_allclose(found.boxes, [[0, 0, width, height]], atol=1e-9)


def test_one_spec_decodes_raw_heads_of_every_size(backend):
    detector = Detector(preset="yolov8", num_classes=1, sizing=TO_STRIDE)
    for height, width, pad_top in ((360, 640, 12), (640, 320, 0), (360, 640, 12)):
        batch, images = detector.preprocess([blank(height, width)])
        (found,) = detector.detect(make_raw_heads(*batch.shape[2:]), images, clip=False, backend=backend)
        np.testing.assert_allclose(found.boxes, [[-16, 16 - pad_top, 112, 144 - pad_top]], atol=1e-3)
    (found,) = detector.detect(make_raw_heads(640, 640), [{"height": 600, "width": 640}], clip=False, backend=backend)
    np.testing.assert_allclose(found.boxes, [[-16, -4, 112, 124]], atol=1e-3)


@pytest.mark.parametrize(
    ("sides", "overrides", "input_sides"),
    [
        (("height", "width"), {}, (384, 640)),
        (("height", "width"), {"preset": "yolo26"}, (384, 640)),
        (("height", "width"), {"input_size": SQUARE}, (640, 640)),
        (("height", "width"), {"resize": "stretch"}, (640, 640)),
        (("height", "width"), {"sizing": None}, (640, 640)),
        ((640, 640), {}, (640, 640)),
    ],
)
def test_only_a_dynamic_ultralytics_export_is_padded_to_its_stride(tmp_path, sides, overrides, input_sides):
    metadata = {"task": "detect", "names": "['a']", "imgsz": "[640, 640]", "stride": "32", "args": "{'dynamic': True}"}
    path = save_named(tmp_path / "best.onnx", {"output0": np.zeros((1, 300, 6), np.float32)}, sides, metadata=metadata)
    assert Detector.from_onnx(path, **overrides).preprocess([blank(720, 1280)])[0].shape[2:] == input_sides


def test_the_images_of_a_call_must_share_an_input_size():
    with pytest.raises(BadArgumentError, match=r"images\[1\].input_size differs from images\[0\]'s"):
        make_finder().detect([np.zeros((2, 1, 6))], [SQUARE | {"input_size": SQUARE}, SQUARE])


@pytest.mark.parametrize("sizing", [{"short_side": 800}, {"rounding": "detr"}, {"multiple": 0}])
def test_a_rule_that_is_not_whole_is_rejected(sizing):
    with pytest.raises(BadArgumentError, match="sizing"):
        make_finder(sizing=sizing)
