"""`Detector.preprocess`, and the way back from it."""

import numpy as np
import pytest

from boxwright import PRESETS, BadArgumentError, BadShapeError, Detector
from boxwright.models.preprocess import resolve_preprocessing

cv2 = pytest.importorskip("cv2")
Image = pytest.importorskip("PIL.Image")
SIZE = {"height": 96, "width": 128}


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("shape", [(480, 640), (333, 500), (501, 77), (30, 41)])
def test_yolo_gets_the_pixels_that_its_own_letterbox_makes(shape):
    photo = noise(*shape)
    ratio = min(96 / shape[0], 128 / shape[1])
    height, width = (round(side * ratio) for side in shape)
    borders = [round((room / 2) + nudge) for room in (96 - height, 128 - width) for nudge in (-0.1, 0.1)]
    wanted = cv2.copyMakeBorder(cv2.resize(photo, (width, height)), *borders, cv2.BORDER_CONSTANT, value=[114] * 3)
    batch, images = Detector(preset="yolov8", input_size=SIZE).preprocess([photo])
    np.testing.assert_array_equal(batch, np.float32(wanted).transpose(2, 0, 1)[None] / 255, strict=True)
    assert images == [{"height": shape[0], "width": shape[1]}]


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "letterbox_top_left"])
@pytest.mark.parametrize("seed", range(8))
def test_the_photos_own_outline_comes_back_exactly(resize, seed):
    height, width = np.random.default_rng(seed).integers(5, 900, 2).tolist()
    detector = Detector(family="end_to_end", num_classes=1, input_size=SIZE, resize=resize)
    batch, images = detector.preprocess(np.full((height, width, 3), 255, np.uint8))
    down, across = np.nonzero(batch[0, 0] == 1)
    head = np.array([[[across.min(), down.min(), across.max() + 1, down.max() + 1, 0.9, 0]]])
    np.testing.assert_allclose(detector.detect([head], images, clip=False)[0].boxes, [[0, 0, width, height]], atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "photo", "padding"),
    [
        ({"preset": "yunet"}, [30, 20, 10], [0, 0, 0]),
        ({"preset": "yolox"}, [30, 20, 10], [114] * 3),
        ({"preset": "yolox", "preprocessing": {"color_order": "rgb", "mean": [1, 2, 3]}}, [9, 18, 27], [113, 112, 111]),
        ({"preset": "yolov8", "preprocessing": {"dtype": "uint8", "color_order": "grey"}}, [18], [114]),
    ],
)
def test_a_preset_knows_its_pixels_and_a_spec_overrides_them(spec, photo, padding):
    batch, _ = Detector(**spec, input_size=SIZE).preprocess(Image.new("RGB", (64, 99), (10, 20, 30)))
    assert (batch[0, :, 5, 50].tolist(), batch[0, :, 5, -1].tolist()) == (photo, padding)


def test_every_preset_knows_and_no_other_family_guesses():
    assert all(resolve_preprocessing(Detector(preset=name).spec)["std"] for name in PRESETS)
    table = Detector(family="table", columns=[["box", "score", "class_id"]], num_classes=1, input_size=SIZE)
    with pytest.raises(BadArgumentError, match="Give the spec a preprocessing with color_order and std"):
        table.preprocess([noise(9, 9)])


def test_a_photo_is_the_same_however_it_comes(tmp_path):
    grey = noise(40, 60)[..., 0]
    detector = Detector(preset="yolov8", input_size=SIZE)
    picture = Image.fromarray(grey)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    photos = [grey, grey[..., None], picture, picture.convert("RGBA"), np.asarray(picture.convert("RGBA"))]
    batch, images = detector.preprocess([*photos, tmp_path / "turned.png", str(tmp_path / "deep.png")])
    assert (batch == detector.preprocess(np.dstack([grey] * 3))[0]).all()
    assert images == [{"height": 40, "width": 60}] * 7


@pytest.mark.parametrize(
    ("photo", "error", "words"),
    [
        (np.zeros((9, 9, 3)), BadArgumentError, r"photos\[0\] must be .* not one of float64"),
        (np.zeros((3, 9, 9), np.uint8), BadShapeError, r"photos\[0\] has shape \[3, 9, 9\]"),
        (np.zeros((0, 9, 3), np.uint8), BadShapeError, "has shape"),
        ("absent.jpg", BadArgumentError, "absent.jpg: No such file"),
        (None, BadArgumentError, "not None"),
    ],
)
def test_what_is_no_photo_is_refused(photo, error, words):
    with pytest.raises(error, match=words):
        Detector(preset="yolov8").preprocess([photo])


def test_tiles_are_cut_where_their_images_say():
    photos = [noise(96, 200), noise(100, 96)]
    detector = Detector(preset="yolov8", input_size=SIZE)
    batch, images = detector.preprocess(photos, tile=96)
    assert [image["frame"] for image in images] == [0, 0, 0, 1, 1]
    for pixels, image in zip(batch, images, strict=True):
        crop = photos[image["frame"]][image["top"] :, image["left"] :][:96, :96]
        np.testing.assert_array_equal(np.rint(pixels[:, :, 16:112] * 255), crop.transpose(2, 0, 1))
