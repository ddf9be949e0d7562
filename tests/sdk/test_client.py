import inspect
import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest
from starlette.responses import PlainTextResponse, Response

import boxwright_client as sdk
from boxwright import Detections, Detector, Quantized, ops
from boxwright.core.validation import as_mapping
from boxwright.postprocess.backend import CPU
from boxwright.protocol.frames import pack_frame
from boxwright_client import AsyncClient, Client
from boxwright_service import running
from tests.support.family_samples import quantized
from tests.support.loss_samples import random_ssd_loss, random_yolo_loss
from tests.support.messages import EXAMPLES
from tests.support.samples import LEVEL, SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads
from tests.support.servers import LABELS, cpu_server


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, which are noted and not taken."""
    noted = []

    async def note(seconds):
        noted.append(seconds)

    monkeypatch.setattr("boxwright_client.clients.time", type("Clock", (), {"sleep": noted.append}))
    monkeypatch.setattr("boxwright_client.clients.anyio", type("Clock", (), {"sleep": note}))
    return noted


def scripted(*responses):
    """A server that gives these responses in turn."""
    queue = list(responses)

    async def app(scope, receive, send):
        await queue.pop(0)(scope, receive, send)

    return running(app)


@pytest.mark.parametrize("detector", ["street", YOLO | {"labels": LABELS}, Detector(**YOLO, labels=LABELS)])
def test_detect_is_the_librarys(call, url, detector):
    arguments = (yolo_heads(), [{"height": 480, "width": 640, "pad_top": 3}] * 2)
    options = {"class_thresholds": {1: 0.5}, "classes": np.arange(2), "return_class_scores": True}
    got = call(url, "detect", detector, *arguments, **options)
    assert_same_detections(got, Detector(**YOLO, labels=LABELS).detect(*arguments, **options))
    got[0].boxes[:] = 0  # results are the caller's own


def test_the_operators_are_the_librarys(call, url):
    arguments = (yolo_heads()[0].astype("f8"), [[50, 60], [70, 80]], *LEVEL.values())
    got, wanted = call(url, "yolo_box", *arguments, clip_bbox=False), ops.yolo_box(*arguments, clip_bbox=False)
    np.testing.assert_array_equal(got.boxes, wanted.boxes, strict=True)
    np.testing.assert_array_equal(got.scores, wanted.scores, strict=True)
    assert_same_detections(
        call(url, "nms", *wanted, {"clip": False}, iou_threshold=0.1), ops.nms(*wanted, iou_threshold=0.1)
    )
    arguments = (SSD["priors"], ssd_heads()[0], [0.1, 0.1, 0.2, 0.2], None, "decode_center_size")
    np.testing.assert_array_equal(call(url, "box_coder", *arguments), ops.box_coder(*arguments), strict=True)


def test_the_losses_are_the_librarys(call, url):
    yolo, level = random_yolo_loss(np.random.default_rng(0), "f8")
    ssd, settings = random_ssd_loss(np.random.default_rng(0), "f4")
    for name, arguments in (
        ("yolo_loss", yolo | level),
        ("yolo_loss", yolo | level | {"return_masks": True, "return_grad": True, "loss_grad": [2, -1]}),
        ("yolov3_loss", EXAMPLES["yolov3_loss"]["one cell"] | {"return_grad": True}),
        ("ssd_loss", ssd | settings),
        ("multibox_target", EXAMPLES["multibox_target"]["with mining"]),
    ):
        got, wanted = call(url, name, **arguments), getattr(ops, name)(**arguments)
        assert type(got) is type(wanted)
        np.testing.assert_equal(as_mapping(got), as_mapping(wanted))
    arguments = EXAMPLES["prior_box"]["two cells"]
    np.testing.assert_equal(call(url, "prior_box", **arguments)._asdict(), ops.prior_box(**arguments)._asdict())


def test_too_much_work_for_a_loss_is_refused(call):
    arguments = EXAMPLES["ssd_loss"]["two anchors"]
    with cpu_server(max_box_pairs=5000) as url:
        assert call(url, "ssd_loss", **arguments).num_positive.tolist() == [1]
        with pytest.raises(sdk.OverLimitError, match="more comparisons than the limit of 5,000"):
            call(url, "ssd_loss", **arguments | {"label": [[arguments["label"][0][0]] * 2]})


def test_empty_results_keep_their_shape(call, url):
    assert call(url, "detect", SSD, ssd_heads(), score_threshold=1)[0].boxes.shape == (0, 4)
    assert call(url, "detect", SSD, ssd_heads(batch=0)) == []


def test_quantized_heads_travel_as_integers_by_name(call, url):
    heads = {f"output{at}": Quantized(*quantized(head, "i1")) for at, head in enumerate(yolo_heads(batch=1500))}
    assert sum(head.array.size for head in heads.values()) * 4 > 2**20, "as floats they would be over the limit"
    got = call(url, "detect", "street", heads, max_detections=1, settings={"sparse": False})
    assert_same_detections(got, Detector(**YOLO, labels=LABELS).detect(heads, max_detections=1))


def test_presets(call, url):
    output = np.random.default_rng(0).random((1, 84, 9)).astype("f4")
    output[:, :4] *= 640
    wanted = Detector(preset="yolo11").detect([output])
    for detector in ("yolo11", {"preset": "yolo11"}, Detector(preset="yolo11"), call(url, "detector", "yolo11")):
        assert_same_detections(call(url, "detect", detector, [output]), wanted)
    assert call(url, "detect", {"preset": "yolo11", "labels": None}, [output])[0].labels is None


def test_inspect(call, url):
    assert call(url, "inspect", yolo_heads()) == ops.inspect(yolo_heads()) != ops.inspect(ssd_heads())


def test_the_servers_warnings_are_pythons(call, url):
    with pytest.warns(sdk.BoxwrightWarning, match='"activated": true') as caught:
        call(url, "detect", "street", [np.full_like(head, 0.5) for head in yolo_heads()])
    assert [warning.message.code for warning in caught] == ["already_activated"]


def test_a_named_detector_can_be_fetched_and_run_here(call, url):
    name = call(url, "detectors")[1]["name"]
    here = Detector(**call(url, "detector", name)).detect(ssd_heads())
    assert name == "ssd/ünï 1"
    assert_same_detections(call(url, "detect", name, ssd_heads()), here)
    assert call(url, "info")["backend"] == CPU.name
    assert (call(url, "healthz"), call(url, "readyz")) == ({"status": "ok"}, {"status": "ready"})


@pytest.mark.parametrize(
    ("detector", "heads", "kind", "field"),
    [
        ("nobody", yolo_heads(), sdk.UnknownDetectorError, "detector"),
        ("street", ssd_heads(), sdk.BadShapeError, "heads[0]"),
        (YOLO | {"colour": 1}, yolo_heads(), sdk.BadArgumentError, "detector.colour"),
        ("street", [head * np.nan for head in yolo_heads()], sdk.NotFiniteError, "heads[0]"),
        ("street", yolo_heads(batch=2000), sdk.OverLimitError, None),
    ],
)
def test_errors_are_typed_and_not_retried(call, url, pauses, detector, heads, kind, field):
    with pytest.raises(kind) as caught:
        call(url, "detect", detector, heads)
    assert (caught.value.field, pauses) == (field, [])


def test_a_503_is_retried_after_the_time_it_asks_for_within_reason(call, pauses):
    busy = [Response(status_code=503, headers={"Retry-After": wait}) for wait in ("2", "86400", "soon")]
    with scripted(*busy, Response(b'{"status": "ok"}')) as url:
        assert call(url, "healthz") == {"status": "ok"}
    assert 2 <= pauses[0] <= 3
    assert pauses[1] == 5
    assert pauses[2] < 1


def test_a_proxys_word_that_the_server_died_is_retried(call, pauses):
    with scripted(Response(status_code=500), Response(status_code=502), Response(b'{"status": "ok"}')) as url:
        assert call(url, "healthz") == {"status": "ok"}
    assert len(pauses) == 2


def test_retries_are_bounded(call, pauses):
    with scripted(*[Response(status_code=503)] * 3) as url, pytest.raises(sdk.OverloadedError):
        call(url, "info", settings={"retries": 2})
    assert len(pauses) == 2


def test_a_failed_connection_is_retried_with_longer_pauses(call, pauses):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unheard.getsockname())
        with pytest.raises(sdk.ConnectionFailedError, match=f"^The connection to {address} failed"):
            call(f"http://{address}", "info")
    assert pauses[0] < pauses[1] < pauses[2] == pauses[-1]


def test_a_silent_server_times_out_once(call, pauses):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(sdk.TimedOutError, match="in time"):
        call(f"http://127.0.0.1:{silent.getsockname()[1]}", "info", settings={"timeout": 0.1})
    assert pauses == []


@pytest.mark.parametrize("status", [200, 301, 504])
def test_an_answer_from_something_else(call, status):
    with scripted(PlainTextResponse("<h1>nginx</h1>", status)) as url, pytest.raises(sdk.ServerError, match="/v1/nms"):
        call(url, "nms", [], [])


def test_a_newer_server_may_add_fields(call):
    with scripted(Response(pack_frame({"output_box": np.ones((1, 1, 4)), "new": 1}))) as url:
        assert call(url, "box_coder", [[0, 0, 1, 1]], [[0, 0, 1, 1]]).tolist() == [[[1] * 4]]


@pytest.mark.parametrize("address", ["localhost:8000", "unix://", "http://127.0.0.1:port"])
def test_a_bad_url(address):
    with pytest.raises(sdk.BadArgumentError, match="url"):
        Client(address)


def test_help_shows_each_methods_own_parameters():
    parameters = list(inspect.signature(ops.yolo_box).parameters)
    assert list(inspect.signature(Client.yolo_box).parameters) == ["self", *parameters[:-1]]
    assert inspect.iscoroutinefunction(AsyncClient.detect)


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_every_operation_has_a_method_that_hides_no_keyword(client):
    for name in ("__init__", *EXAMPLES):
        method = getattr(client, name)
        kinds = {parameter.kind for parameter in inspect.signature(method).parameters.values()}
        assert method.__doc__, name
        assert inspect.Parameter.VAR_KEYWORD not in kinds, name
    assert "verify" in inspect.signature(client).parameters
    assert "iou_threshold" in inspect.signature(client.nms).parameters
    assert inspect.signature(client.detect).return_annotation == list[Detections]


def test_importing_the_sdk_leaves_the_servers_dependencies_alone():
    code = "import sys, boxwright_client; print({'fastapi', 'pydantic', 'uvicorn', 'orjson'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_headers_and_cookies_reach_the_server():
    seen = []

    def answer(request):
        seen.append((request.headers.get("cookie"), request.headers["accept-encoding"], request.headers["host"]))
        frame = pack_frame({"output_box": np.ones((1, 1, 4))})
        return httpx.Response(200, content=frame, headers={"Set-Cookie": f"turn={len(seen)}"})

    settings = {"transport": httpx.MockTransport(answer), "headers": {"Accept-Encoding": "gzip"}}
    with Client("http://boxes.test:81", **settings) as client:
        for _ in range(3):
            client.box_coder([[0, 0, 1, 1]], [[0, 0, 1, 1]])
    assert seen == [(cookie, "gzip", "boxes.test:81") for cookie in (None, "turn=1", "turn=2")]


def test_a_large_frame_arrives_whole_however_its_arrays_lie(call):
    heads = [np.asfortranarray(head) for head in yolo_heads(batch=2000)]
    with cpu_server() as url:
        got = call(url, "detect", YOLO, heads, max_detections=1, settings={"sparse": False})
    assert_same_detections(got, Detector(**YOLO).detect(heads, max_detections=1))


def test_a_lone_array_is_one_head(call, url):
    spec, head = YOLO | {"strides": [32], "anchors": YOLO["anchors"][:1]}, yolo_heads()[0]
    assert_same_detections(call(url, "detect", spec, head), Detector(**spec).detect([head]))
    assert call(url, "inspect", head) == ops.inspect([head])
