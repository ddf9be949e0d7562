"""PaddleDetection's `infer_cfg.yml`, against a slow and obvious version of its steps."""

import numpy as np
import pytest

from boxwright import InputError, Model
from tests.support.maker_samples import ANY_SIZE, blank, save_named

cv2 = pytest.importorskip("cv2")

SECOND_INPUTS = {"scale_factor": (np.float32, [1, 2]), "im_shape": (np.float32, [1, 2])}
ROWS = np.float32([[1, 0.9, 16, 8, 48, 24], [1, 0.8, 17, 8, 48, 24], [0, 0.7, 0, 0, 9, 9]])
FINISHED = {"rows": ROWS, "count": np.int32([2])}
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]
STRETCH = "{type: Resize, interp: 2, keep_ratio: false, target_size: [64, 96]}"
KEEP_RATIO = "{type: Resize, keep_ratio: true, target_size: [40, 66]}"
NORMALIZE = f"{{type: NormalizeImage, is_scale: true, mean: {MEAN}, std: {STD}}}"
PAD_STRIDE = "{type: PadStride, stride: 32}"


def save_paddle(folder, steps, outputs=FINISHED, more="arch: YOLO", sides=ANY_SIZE):
    text = f"mode: paddle\nuse_dynamic_shape: false\nPreprocess: [{', '.join(steps)}]\nlabel_list: [007, no]\n{more}\n"
    (folder / "infer_cfg.yml").write_text(text)
    return save_named(folder / "model.onnx", outputs, sides, SECOND_INPUTS)


def normalize(pixels):
    return (pixels / 255 - MEAN) / STD


def pad(pixels, height, width, value=0):
    return np.pad(pixels, [(0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)], constant_values=value)


@pytest.mark.parametrize(
    ("steps", "transform"),
    [
        ([STRETCH, NORMALIZE], lambda image: normalize(cv2.resize(image, (96, 64), interpolation=cv2.INTER_CUBIC))),
        (
            [STRETCH, "{type: NormalizeImage, mean: [9, 9, 9], std: [2, 2, 2], norm_type: none}", PAD_STRIDE],
            lambda image: cv2.resize(image, (96, 64), interpolation=cv2.INTER_CUBIC) / 255,
        ),
        ([KEEP_RATIO, NORMALIZE], lambda image: normalize(cv2.resize(image, (60, 40)))),
        ([KEEP_RATIO, NORMALIZE, PAD_STRIDE], lambda image: pad(normalize(cv2.resize(image, (60, 40))), 64, 64)),
        (
            ["{type: Resize, keep_ratio: true, target_size: 64}", "{type: Pad, size: [64, 64]}"],
            lambda image: pad(cv2.resize(image, (64, 43)), 64, 64, 114),
        ),
    ],
)
def test_the_steps_give_the_pixels(tmp_path, steps, transform):
    image = np.random.default_rng(0).integers(0, 256, (107, 160, 3), np.uint8)
    batch, _ = Model(save_paddle(tmp_path, [*steps, "{type: Permute}"])).detector.preprocess([image])
    np.testing.assert_allclose(batch[0].transpose(1, 2, 0), transform(image), atol=1e-5)


@pytest.mark.parametrize(("steps", "scales"), [([STRETCH], [10 / 3, 2.5]), ([KEEP_RATIO, PAD_STRIDE], [320 / 66] * 2)])
@pytest.mark.parametrize("names", [("rows", "count"), ("count", "rows")])
def test_finished_rows_are_counted_and_not_suppressed(tmp_path, steps, scales, names):
    (found,) = Model(save_paddle(tmp_path, steps, {name: FINISHED[name] for name in names})).predict([blank(160, 320)])
    assert found.labels == ("no", "no")
    np.testing.assert_allclose(found.boxes, ROWS[:2, 2:] * (scales * 2), rtol=1e-6)


def test_no_rows_are_no_detections(tmp_path):
    model = Model(save_paddle(tmp_path, [STRETCH], {"rows": ROWS[:0], "count": np.int32([0])}))
    assert len(model.predict([blank(9, 9)])[0]) == 0


def test_an_export_without_nms_is_suppressed_as_the_file_says(tmp_path):
    outputs = {"boxes": ROWS[None, :, 2:], "scores": np.float32([[[0, 0, 0.7], [0.9, 0.8, 0]]])}
    for threshold, class_ids in ((0.5, [1, 0]), (0.99, [1, 1, 0])):
        more = f"arch: PicoDet\nNMS: {{name: MultiClassNMS, nms_threshold: {threshold}, keep_top_k: 100}}"
        (found,) = Model(save_paddle(tmp_path, [STRETCH], outputs, more)).predict([blank(64, 96)])
        assert found.class_ids.tolist() == class_ids


def test_picodets_raw_levels_bring_its_preset(tmp_path):
    cells = {8: 96, 16: 24, 32: 6}
    shapes = [(1, rows, width) for width in (2, 32) for rows in cells.values()]
    outputs = {f"out{index}": np.zeros(shape, np.float32) for index, shape in enumerate(shapes)}
    outputs["out2"][0, 1, 0] = 0.9
    model = Model(save_paddle(tmp_path, [STRETCH], outputs, f"arch: PicoDet\nfpn_stride: {list(cells)}", (64, 96)))
    (found,) = model.predict([blank(64, 96)], clip=False)
    assert found.labels == ("007",)
    np.testing.assert_allclose(found.boxes, [[48 - 112, 16 - 112, 48 + 112, 16 + 112]])  # Even bins mean 3.5 strides.


@pytest.mark.parametrize(
    ("steps", "more", "words"),
    [
        ([STRETCH, "{type: WarpAffine}"], "arch: YOLO", r"cannot honor Preprocess\[1\].type, which is 'WarpAffine'"),
        ([NORMALIZE, STRETCH], "arch: YOLO", r"cannot honor Preprocess\[0\].type"),
        ([STRETCH, "{type: Permute, to_bgr: true}"], "arch: YOLO", "cannot honor Permute.to_bgr"),
        (["{type: Resize, target_size: 64, interp: 4}"], "arch: YOLO", "cannot honor Resize.interp, which is 4"),
        ([STRETCH, "{type: PadStride, stride: 64}"], "arch: YOLO", "cannot honor PadStride.stride"),
        ([STRETCH, "{type: Pad, size: 128}"], "arch: YOLO", "cannot honor Pad.size"),
        (
            [KEEP_RATIO, "{type: NormalizeImage, mean: [0, 0], std: [1, 1, 1]}"],
            "arch: YOLO",
            "NormalizeImage.mean must be one number, or 3",
        ),
        ([], "arch: YOLO", "Preprocess has no Resize"),
        ([STRETCH], "arch: RCNN\nmask: true", "cannot honor mask"),
        ([STRETCH], "arch: HRNet", "cannot honor arch, which is 'HRNet'"),
        ([STRETCH], "arch: !!python/object/apply:print [hello]", "cannot honor arch, which is a list of 1"),
        ([STRETCH], "arch: [", "while parsing"),
    ],
)
def test_what_cannot_be_honored_is_rejected_by_name(tmp_path, steps, more, words, capsys):
    with pytest.raises(InputError, match=f"model.onnx: infer_cfg.yml: .*{words}"):
        Model(save_paddle(tmp_path, steps, more=more))
    assert not capsys.readouterr().out


def test_rows_of_another_kind_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"outputs, \[3, 10\] and \[1\], are not those"):
        Model(save_paddle(tmp_path, [STRETCH], FINISHED | {"rows": np.zeros((3, 10), np.float32)}))
