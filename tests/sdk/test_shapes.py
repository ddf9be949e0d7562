"""Masks, key points and rotated boxes, through every door."""

import json

import httpx
import numpy as np
import pytest
import supervision
import tritonclient.http as triton
from PIL import Image

from boxwright import Detections, Detector, OverLimitError
from boxwright.core.validation import parse
from boxwright_client import Client
from tests.sdk.test_sparse_heads import watched
from tests.support.servers import cpu_server
from tests.support.shape_samples import EXTRAS, assert_same_shapes, decoded_heads, raw_heads, spec_of

IMAGES = [{"height": 150, "width": 130}, {"height": 40, "width": 90}]
pytestmark = pytest.mark.parametrize("task", EXTRAS)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shapes") / "all.json").write_text(
        json.dumps({task: spec_of("yolov8", task) for task in EXTRAS})
    )
    with cpu_server(detectors=path, max_answer_values=200_000) as url:
        yield url


def find(task, **options):
    return Detector(**spec_of("yolov8", task)).detect(raw_heads("yolov8", task), IMAGES, **options)


def test_the_sdk_sends_their_rows_and_json_gives_the_same(url, task):
    (client, sent), raw = watched(url), raw_heads("yolov8", task)
    with client:
        for _ in range(2):
            assert_same_shapes(client.detect(task, raw, IMAGES), find(task), 0)
        assert_same_shapes(client.detect(task, decoded_heads("yolov8", task, raw), IMAGES), find(task))
        nothing, wanted = client.detect(task, raw, IMAGES, score_threshold=1)[0], find(task, score_threshold=1)[0]
    assert sent == ["spec", *["sparse"] * 4]
    for name in ("masks", "keypoints", "keypoint_scores", "rotated_boxes"):
        assert np.shape(getattr(nothing, name)) == np.shape(getattr(wanted, name))
    answer = httpx.post(
        f"{url}/v1/detect", json={"detector": task, "heads": [head.tolist() for head in raw], "images": IMAGES}
    )
    assert_same_shapes([parse(Detections, one) for one in answer.json()["results"]], find(task), 0)


@pytest.mark.parametrize("binary", [False, True])
def test_tritons_client_gets_them(url, task, binary):
    tensors = {f"head_{at}": head for at, head in enumerate(raw_heads("yolov8", task))} | {
        "image_size": np.int32([[150, 130], [40, 90]])
    }
    inputs = [
        triton.InferInput(name, one.shape, "INT32" if name == "image_size" else "FP32").set_data_from_numpy(one)
        for name, one in tensors.items()
    ]
    with triton.InferenceServerClient(url.removeprefix("http://")) as client:
        names = [output["name"] for output in client.get_model_metadata(task)["outputs"]]
        result = client.infer(task, inputs, outputs=[triton.InferRequestedOutput(name, binary) for name in names])
        lacking = triton.InferRequestedOutput("detection_keypoints" if task == "seg" else "detection_masks")
        with pytest.raises(triton.InferenceServerException, match="This model gives no"):
            client.infer(task, inputs, outputs=[lacking])
    for image, found in enumerate(find(task, return_indices=True)):
        for field in {"seg": [], "pose": ["keypoints", "keypoint_scores"], "obb": ["rotated_boxes"]}[task] + [
            "indices"
        ]:
            np.testing.assert_array_equal(
                result.as_numpy(f"detection_{field}")[image, : len(found)], getattr(found, field)
            )
        if task == "seg":
            assert [
                json.loads(text) for text in result.as_numpy("detection_masks")[image] if text
            ] == found.masks.to_coco()


def test_supervision_and_coco_get_them(task):
    found = find(task)[0]
    theirs, record = found.to_supervision(), json.loads(json.dumps(found.to_coco()))[0]
    if task == "seg":
        assert (theirs.area.tolist(), record["segmentation"]["size"]) == (found.masks.areas.tolist(), [150, 130])
    elif task == "pose":
        assert record["keypoints"][3:6] == [*theirs.data["keypoints"][0, 1], theirs.data["keypoint_scores"][0, 1]]
    else:
        assert supervision.OrientedBoxAnnotator().annotate(np.zeros((150, 130, 3), "u1"), theirs).any()
        assert record["rotated_box"] == found.rotated_boxes[0].tolist()


def test_the_command_prints_and_draws_them(boxwright, tmp_path, task):
    np.savez(tmp_path / "heads.npz", *(head[:1] for head in raw_heads("yolov8", task)))
    (tmp_path / "spec.json").write_text(json.dumps(spec_of("yolov8", task)))
    (photo := Image.new("RGB", (130, 150))).save(tmp_path / "photo.png")
    printed = boxwright(
        "detect heads.npz --detector spec.json --image photo.png --draw out.png --nms fast --overlap ios"
    )
    assert {"seg": "mask pixels", "pose": "points seen", "obb": "degrees"}[task] in printed
    found = find(task, nms="fast", overlap="ios")[0]
    boxes_alone = Detections(found.boxes, found.scores, found.class_ids, False).draw(photo)
    assert Image.open(tmp_path / "out.png").tobytes() == found.draw(photo).tobytes() != boxes_alone.tobytes()


def test_only_masks_grow_with_the_image_and_they_count_against_the_limits(url, task):
    with Client(url) as client:
        try:
            client.detect(task, raw_heads("yolov8", task), [{"height": 30_000, "width": 30_000}] * 2)
            refusal = ""
        except OverLimitError as error:
            refusal = str(error)
    assert ("run lengths, the answer is over the limit of 200,000 values (max_answer_values)" in refusal) == (
        task == "seg"
    )
