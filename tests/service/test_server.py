import codecs
import json
import re
import threading

import httpx
import numpy as np
import pytest

from boxwright import Detector, __version__
from boxwright.operations import OPERATIONS
from boxwright.postprocess.backend import CPU, NUMPY, Backend
from boxwright.protocol.frames import FRAME_MEDIA_TYPE, pack_frame, unpack_frame
from boxwright_client import Client
from boxwright_service import Settings, create_app, running
from tests.support.messages import FRAME, NMS, assert_refused, flat, in_base64
from tests.support.samples import SSD, YOLO, yolo_heads
from tests.support.servers import LABELS


@pytest.mark.parametrize("form", [np.ndarray.tolist, flat, in_base64])
@pytest.mark.parametrize("detector", ["street", YOLO | {"labels": LABELS}])
def test_every_json_form_gives_the_librarys_answer(http, detector, form):
    images = [{"height": 480, "width": 640}] * 2
    request = {"detector": detector, "heads": [form(head) for head in yolo_heads()], "images": images}
    answer = http.post("/v1/detect", json=request | {"options": {"class_thresholds": {"1": 0.6}}}).json()
    wanted = Detector(**YOLO, labels=LABELS).detect(yolo_heads(), images, class_thresholds={1: 0.6})
    assert answer["warnings"] == []
    for result, found in zip(answer["results"], wanted, strict=True):
        assert result.keys() == {"boxes", "scores", "class_ids", "truncated", "labels"}
        assert result["labels"] == [LABELS[class_id] for class_id in found.class_ids] != []
        np.testing.assert_array_equal(np.float32(result["boxes"]), found.boxes)
        np.testing.assert_array_equal(np.float32(result["scores"]), found.scores)


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_json_as_curl_and_notepad_send_it(http, headers):
    response = http.post("/v1/nms", content=codecs.BOM_UTF8 + json.dumps(NMS).encode() + b"\r\n", headers=headers)
    assert response.json()["results"][0]["indices"] == [0]


def test_a_frame_gets_a_frame_but_its_errors_are_json(http):
    response = http.post("/v1/nms", content=pack_frame(NMS), headers=FRAME)
    assert response.headers["Content-Type"] == FRAME_MEDIA_TYPE
    assert unpack_frame(response.content)["results"][0]["scores"]["data"].cast("f").tolist() == [0.5]
    assert_refused(http.post("/v1/nms", content=b"BXW1", headers=FRAME), 400, "bad_body", None, "must start")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not JSON"),
        (b'{"boxes": [[1,', "not JSON"),
        (b"\xff\xfe{\0}\0", "not JSON"),
        (b"[1]", "must be an object"),
        ('{"é": "é", "boxes": [NaN]}'.encode(), "only finite numbers"),
        (b'{"boxes": [-Infinity]}', "only finite numbers"),
        (pack_frame(NMS), "needs the Content-Type"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_bodies(http, body, words):
    assert_refused(http.post("/v1/nms", content=body), 400, "bad_body", None, words)


NAN = in_base64(np.full((1, 1, 1), np.nan))


@pytest.mark.parametrize(
    ("route", "request_", "refusal"),
    [
        ("nms", {"boxes": [[]]}, (422, "bad_argument", "scores", "scores is required")),
        ("nms", NMS | {"option": {}}, (422, "bad_argument", "option", "Did you mean 'options'?")),
        ("nms", NMS | {"𝔵" * 9999: 1}, (422, "bad_argument", "𝔵" * 50, "not a known field")),  # noqa: RUF001
        ("nms", NMS | {"scores": [[0.5]]}, (422, "bad_shape", "scores", "[1, 1], but boxes implies [1, 1, C]")),
        ("nms", NMS | {"scores": NAN}, (422, "not_finite", "scores", "scores[0, 0, 0] is nan")),
        ("detect", {"detector": "stret", "heads": []}, (404, "unknown_detector", "detector", "Did you mean 'street'?")),
        (
            "detect",
            {"detector": YOLO | {"labels": __file__}, "heads": []},
            (422, "bad_argument", "detector.labels", "must be a list"),
        ),
        (
            "detect",
            {"detector": SSD | {"priors": "p.npy"}, "heads": []},
            (422, "bad_argument", "detector.priors", "tensor"),
        ),
        (
            "detect",
            {"detector": YOLO | {"strides": [8]}, "heads": []},
            (422, "bad_argument", "detector.anchors", "levels"),
        ),
    ],
)
def test_bad_requests(http, route, request_, refusal):
    assert_refused(http.post(f"/v1/{route}", json=request_), *refusal)
    assert http.post("/v1/nms", json=NMS).status_code == 200


def test_wrong_routes_get_the_error_shape_too(http):
    assert_refused(http.get("/v1/nope%0A"), 404, "not_found", None, r"GET '/v1/nope\n'")
    assert_refused(http.get("/v1/detect"), 405, "method_not_allowed", None, "GET '/v1/detect'")
    assert_refused(http.get("/v1/detectors/x"), 404, "unknown_detector", "detector", "The names are 'street'")


def test_info_and_health(http):
    info = http.get("/v1/info").json()
    assert info.pop("limits")["max_body_bytes"] == 2**20
    assert bool(info.pop("warnings", None)) == (CPU.name == "numpy")
    assert info == {"version": __version__, "backend": CPU.name, "device": "cpu"}
    assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200] * 3


def test_the_schema_is_whole_and_its_examples_run(http):
    response = http.get("/openapi.json")
    document = response.json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= schemas.keys()
    assert schemas["Options"]["properties"]["iou_threshold"]["maximum"] == 1
    assert "at or above" in schemas["Options"]["properties"]["score_threshold"]["description"]
    assert "sigmoid" in schemas["Ssd"]["properties"]["score_activation"]["enum"]
    for operation in OPERATIONS:
        content = document["paths"][operation.path]["post"]["requestBody"]["content"]
        for example in content["application/json"]["examples"].values():
            answer = http.post(operation.path, json=example["value"]).raise_for_status().json()
            assert all(result["boxes"] for result in answer.get("results", []))


def test_running_out_of_memory_is_a_503():
    with running(create_app(Settings(), Backend("greedy", "cpu", lambda *_: np.ones(2**57)))) as url:
        response = httpx.post(f"{url}/v1/nms", json=NMS)
    assert_refused(response, 503, "overloaded", None, "out of memory")
    assert response.headers["Retry-After"] == "1"


def test_a_frame_may_ask_for_json(http):
    response = http.post("/v1/nms", content=pack_frame(NMS), headers=FRAME | {"Accept": "application/json"})
    assert response.json()["results"][0]["scores"] == [0.5]


def test_only_a_quick_detect_is_computed_on_the_event_loop():
    threads = []

    def noting(*arguments):
        threads.append(threading.current_thread().name.startswith("boxwright"))
        return NUMPY.select(*arguments)

    with running(create_app(Settings(), Backend("noting", "cpu", noting))) as url, Client(url) as client:
        for batch, options in ((1, {}), (9, {}), (1, {"nms": "matrix"}), (1, {"max_detections": 301})):
            client.detect(YOLO, yolo_heads(batch), options=options)
    assert threads == [False, True, True, True]


@pytest.mark.parametrize("page", ["/docs", "/redoc"])
def test_the_documentation_needs_nothing_from_elsewhere(http, page):
    links = re.findall(r'(?:src|href)="([^"]+)"', http.get(page).text)
    assert any(link.endswith(".js") for link in links)
    assert all(link.startswith("/") and len(http.get(link).raise_for_status().content) > 100 for link in links)
