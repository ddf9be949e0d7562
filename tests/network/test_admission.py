"""Too much load, and callers that stall or go."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest

from boxwright.backends.backend import Backend
from boxwright.backends.numpy import NUMPY
from boxwright.wire import frames
from tests.network.conftest import cpu_server
from tests.network.messages import FRAME, NMS, assert_refused
from tests.network.probes import answer_to, begun, scrape, until

BODY = json.dumps(NMS).encode()


def wait_for(url, **gauges):
    until(lambda: all(scrape(url)[name,] == value for name, value in gauges.items()))


@pytest.mark.parametrize(("limit", "value"), [("max_requests", 2), ("max_bytes_in_flight", 2999)])
def test_excess_load_is_refused_before_its_body_is_sent(limit, value):
    with cpu_server(**{limit: value}) as url, begun(url, 1000) as first, begun(url, 1000):
        wait_for(url, requests_in_flight=2, in_flight_bytes=2000)
        with begun(url, 1000) as third:
            assert_refused(refusal := answer_to(third), 503, "overloaded", None, limit)
        assert refusal.headers["Retry-After"] == "1"
        assert [httpx.get(url + path).status_code for path in ("/healthz", "/readyz", "/v1/info")] == [200] * 3
        first.send(BODY.ljust(1000))
        assert answer_to(first).status_code == 200
        assert httpx.post(f"{url}/v1/nms", content=BODY.ljust(1000)).status_code == 200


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
    body = frames.pack({"prior_box": np.tile(np.float32([0, 0, 1, 1]), (1500, 1)), "target_box": [[0, 0, 1, 1]] * 1500})
    with cpu_server(stall_seconds=1) as url:
        with begun(url, len(body), body, "box_coder", FRAME):
            until(lambda: scrape(url)["in_flight_bytes",] > 16 * 1500**2)
            wait_for(url, in_flight_bytes=0)
        assert scrape(url)["requests_total", "box_coder", "499"] == 1
        assert len(httpx.post(f"{url}/v1/box_coder", content=body, headers=FRAME).content) > 16 * 1500**2


def test_queued_work_is_dropped_when_its_caller_goes_and_health_is_answered_meanwhile():
    finish, computed = threading.Event(), []

    def slow_select(plan, *rest):
        computed.append(plan.options.max_detections)
        assert finish.wait(60)
        return NUMPY.select(plan, *rest)

    with cpu_server(Backend("slow", "cpu", slow_select, {})) as url, ThreadPoolExecutor(5) as pool:
        patient = [pool.submit(httpx.post, f"{url}/v1/nms", json=NMS, timeout=60) for _ in range(5)]
        wait_for(url, requests_in_flight=5)
        until(lambda: len(computed) + scrape(url)["queue_depth",] == 5)
        queued, body = 5 - len(computed), json.dumps(NMS | {"options": {"max_detections": 7}}).encode()
        with ExitStack() as impatient:
            for _ in range(3):
                impatient.enter_context(begun(url, len(body), body))
            wait_for(url, queue_depth=queued + 3)
            assert httpx.get(f"{url}/readyz").status_code == 200
        wait_for(url, queue_depth=queued, requests_in_flight=5)
        finish.set()
        assert [one.result().status_code for one in patient] == [200] * 5
        assert scrape(url)["requests_total", "nms", "499"] == 3
    assert computed == [300] * 5
