"""Too much load, and callers that stall or go."""

import json
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest

from boxwright.postprocess.backend import NUMPY, Backend
from boxwright.protocol.frames import pack_frame
from boxwright_client import Client
from boxwright_service import admission
from tests.support.messages import FRAME, NMS, assert_refused
from tests.support.probes import answer_to, begun, scrape, until
from tests.support.servers import cpu_server

BODY = json.dumps(NMS).encode()
LARGE_ANSWER = pack_frame({"prior_box": np.float32([[0, 0, 1, 1]] * 1500), "target_box": [[0, 0, 1, 1]] * 1500})
"""A small request whose answer has 36 MB."""


def wait_for(url, **gauges):
    until(lambda: all(scrape(url)[name,] == value for name, value in gauges.items()))


@pytest.fixture
def impatient(monkeypatch):
    """Every transfer that waits counts as stalled."""
    monkeypatch.setattr(admission, "MAX_IDLE_UPLOAD_SECONDS", 0)
    monkeypatch.setattr(admission, "MAX_IDLE_DOWNLOAD_SECONDS", 0)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(("limit", "value"), [("max_requests", 2), ("max_bytes_in_flight", 2799)])
def test_excess_load_is_refused_before_its_body_is_sent(limit, value):
    start = b" " * 900
    with cpu_server(**{limit: value}) as url, begun(url, 1000, start) as first, begun(url, 1000, start):
        wait_for(url, requests_in_flight=2, in_flight_bytes=1800)
        with begun(url, 1000) as third:
            assert_refused(refusal := answer_to(third), 503, "overloaded", None, limit)
        assert refusal.headers["Retry-After"] == "1"
        assert [httpx.get(url + path).status_code for path in ("/healthz", "/readyz", "/v1/info")] == [200] * 3
        first.send(BODY.ljust(100))
        assert answer_to(first).status_code == 200
        assert httpx.post(f"{url}/v1/nms", content=BODY.ljust(1000)).status_code == 200


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("path", ["/v1/detect", "/v1/nms", "/v2/models/yolov8/infer"])
@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 268435456\r\n\r\n{",
        b"Content-Length: 268435456\r\nContent-Encoding: gzip\r\n\r\n\x1f",
        b"Transfer-Encoding: chunked\r\n\r\n10000000\r\n{",
    ],
    ids=["plain", "compressed", "chunked"],
)
def test_announced_bytes_take_no_room_and_no_memory(path, start):
    with cpu_server() as url, ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        for _ in range(4):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port)))
            connection.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\n".encode() + start)
        wait_for(url, requests_in_flight=4, in_flight_bytes=4)
        assert tracemalloc.get_traced_memory()[1] < 2**26
        assert httpx.post(f"{url}/v1/nms", json=NMS).status_code == 200


@pytest.mark.usefixtures("patient")
def test_the_oldest_upload_takes_its_room_from_a_younger_one():
    with cpu_server(max_bytes_in_flight=2000) as url, ExitStack() as stack:
        uploads = []
        for count in (1, 2, 3):
            uploads.append(stack.enter_context(begun(url, 1000)))
            wait_for(url, requests_in_flight=count)
        oldest, middle, youngest = uploads
        for upload, size in zip(uploads, (600, 700, 650), strict=True):
            upload.send(b" " * size)
        wait_for(url, in_flight_bytes=1950)
        oldest.send(BODY.ljust(400))
        assert answer_to(oldest).status_code == 200
        assert_refused(answer_to(middle), 503, "overloaded", None, "max_bytes_in_flight")
        youngest.send(BODY.ljust(350))
        assert answer_to(youngest).status_code == 200
        wait_for(url, requests_in_flight=0, in_flight_bytes=0)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("limit", "value"), [("max_requests", 2), ("max_bytes_in_flight", 2000)])
def test_a_stalled_upload_gives_way_but_only_as_far_as_is_needed(limit, value):
    with cpu_server(**{limit: value}) as url, begun(url, 1000, b" " * 900) as first:
        wait_for(url, in_flight_bytes=900)
        with begun(url, 1000, b" " * 800) as second:
            wait_for(url, in_flight_bytes=1700)
            assert httpx.post(f"{url}/v1/nms", content=BODY.ljust(1000)).status_code == 200
            assert_refused(answer_to(first), 503, "overloaded", None, limit)
            second.send(BODY.ljust(200))
            assert answer_to(second).status_code == 200
        wait_for(url, requests_in_flight=0, in_flight_bytes=0)


def test_the_sdk_outlasts_an_upload_that_filled_the_server_and_stalled():
    with cpu_server(max_bytes_in_flight=1000, stall_seconds=600) as url, begun(url, 1000, b" " * 999):
        wait_for(url, in_flight_bytes=999)
        with Client(url) as client:
            assert len(client.nms(**NMS)[0]) == 1


@pytest.mark.usefixtures("impatient")
def test_an_answer_that_nobody_reads_gives_way():
    with (
        cpu_server(max_bytes_in_flight=2**20, stall_seconds=600) as url,
        begun(url, len(LARGE_ANSWER), LARGE_ANSWER, "box_coder", FRAME),
    ):
        until(lambda: scrape(url)["in_flight_bytes",] > 16 * 1500**2)
        assert httpx.post(f"{url}/v1/nms", json=NMS).status_code == 200
        until(lambda: scrape(url)["requests_total", "box_coder", "499"] == 1)
        wait_for(url, requests_in_flight=0, in_flight_bytes=0)


@pytest.mark.usefixtures("patient")
def test_a_body_of_unknown_length_counts_too_but_alone_it_may_be_any_size():
    with cpu_server(max_bytes_in_flight=2000) as url:
        with begun(url, 1000):
            wait_for(url, requests_in_flight=1)
            refusal = httpx.post(f"{url}/v1/nms", content=iter([BODY, b" " * 5000]))
            assert_refused(refusal, 503, "overloaded", None, "max_bytes_in_flight")
        wait_for(url, requests_in_flight=0, in_flight_bytes=0)
        assert httpx.post(f"{url}/v1/nms", content=iter([BODY, b" " * 5000])).status_code == 200


def test_a_trickle_times_out():
    with cpu_server(stall_seconds=0.3) as url, begun(url, 10**6) as connection:
        with suppress(ConnectionError):
            until(lambda: connection.send(b" ") or scrape(url)["requests_total", "nms", "408"])
        assert scrape(url)["requests_total", "nms", "408"] == 1
        wait_for(url, requests_in_flight=0, in_flight_bytes=0)


def test_a_stalled_upload_is_told_why_and_a_steady_one_may_take_longer():
    def steadily():
        for _ in range(6):
            time.sleep(0.25)
            yield b" " * 2**16
        yield BODY

    with cpu_server(stall_seconds=1) as url, begun(url, 1000, b"{") as stalled:
        assert httpx.post(f"{url}/v1/nms", content=steadily()).status_code == 200
        assert_refused(answer_to(stalled), 408, "timed_out", None, "stalled after 1 bytes")


def test_a_large_answer_is_in_flight_until_its_caller_reads_it_or_stalls():
    with cpu_server(stall_seconds=1) as url:
        with begun(url, len(LARGE_ANSWER), LARGE_ANSWER, "box_coder", FRAME):
            until(lambda: scrape(url)["in_flight_bytes",] > 16 * 1500**2)
            wait_for(url, in_flight_bytes=0)
        assert scrape(url)["requests_total", "box_coder", "499"] == 1
        assert len(httpx.post(f"{url}/v1/box_coder", content=LARGE_ANSWER, headers=FRAME).content) > 16 * 1500**2


def test_queued_work_is_dropped_when_its_caller_goes_and_health_is_answered_meanwhile():
    finish, computed = threading.Event(), []

    def slow_select(plan, *rest):
        computed.append(plan.options.max_detections)
        assert finish.wait(60)
        return NUMPY.select(plan, *rest)

    with cpu_server(Backend("slow", "cpu", slow_select)) as url, ThreadPoolExecutor(5) as pool:
        patient = [pool.submit(httpx.post, f"{url}/v1/nms", json=NMS, timeout=60) for _ in range(5)]
        wait_for(url, requests_in_flight=5)
        until(lambda: len(computed) + scrape(url)["queue_depth",] == 5)
        queued, body = 5 - len(computed), json.dumps(NMS | {"options": {"max_detections": 7}}).encode()
        with ExitStack() as leaving:
            for _ in range(3):
                leaving.enter_context(begun(url, len(body), body))
            wait_for(url, queue_depth=queued + 3)
            assert httpx.get(f"{url}/readyz").status_code == 200
        wait_for(url, queue_depth=queued, requests_in_flight=5)
        finish.set()
        assert [one.result().status_code for one in patient] == [200] * 5
        assert scrape(url)["requests_total", "nms", "499"] == 3
    assert computed == [300] * 5
