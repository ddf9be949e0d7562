"""A server in a process of its own is told to stop, or loses a worker."""

import errno
import json
import os
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

from benchmarks.servers import serving
from boxwright_client import Client
from boxwright_service import Settings
from tests.support.messages import NMS
from tests.support.probes import answer_to, begun, scrape, until, wait_for_workers
from tests.support.servers import SERVE

pytestmark = pytest.mark.slow

BODY = json.dumps(NMS).encode()


def is_refused(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) == errno.ECONNREFUSED


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_turns_it_unready_and_it_finishes_what_it_accepted(workers):
    with serving([*SERVE, "--workers", str(workers), "--drain-seconds", "2"]) as server:
        wait_for_workers(server, workers)
        with begun(server.url, len(BODY), BODY[:9]) as accepted, httpx.Client(base_url=server.url) as http:
            until(lambda: scrape(server.url)["requests_in_flight",])
            server.process.terminate()
            until(lambda: http.get("/readyz").status_code == 503)
            assert (http.get("/healthz").status_code, http.post("/v1/nms", json=NMS).status_code) == (200, 200)
            until(lambda: "Waiting for connections to close" in server.log.read_text())
            until(lambda: is_refused(server.url))
            accepted.send(BODY[9:])
            assert answer_to(accepted).json()["results"][0]["indices"] == [0]
        assert server.process.wait(30) == 0
        assert {json.loads(line)["level"] for line in server.log.read_text().splitlines()} == {"info"}


def test_a_connection_made_just_before_the_port_closes_is_answered():
    with serving(SERVE) as server, closing(HTTPConnection(server.url.removeprefix("http://"))) as late:
        late.connect()
        assert httpx.get(f"{server.url}/healthz").is_success  # so the server has accepted the other too
        server.process.terminate()
        until(lambda: is_refused(server.url))
        late.request("POST", "/v1/nms", BODY)
        assert answer_to(late).status_code == 200
        assert server.process.wait(30) == 0


def test_an_idle_connection_stays_for_as_long_as_the_setting_says():
    assert Settings().keep_alive_seconds > 60
    with (
        serving([*SERVE, "--keep-alive-seconds", "1"]) as server,
        begun(server.url, len(BODY), BODY) as connection,
    ):
        assert answer_to(connection).status_code == 200
        connection.sock.settimeout(4)  # uvicorn's own default is 5
        assert connection.sock.recv(1) == b""


def test_an_idle_connection_does_not_hold_up_a_stop():
    with serving(SERVE) as server, begun(server.url, len(BODY), BODY) as connection:
        assert answer_to(connection).status_code == 200
        server.process.terminate()
        assert server.process.wait(25) == 0


def test_it_can_serve_from_a_thread_where_there_are_no_signals():
    script = (
        "import threading, time; from boxwright_service import Settings, serve;"
        "threading.Thread(target=serve, args=[Settings(backend='numpy')], daemon=True).start(); time.sleep(60)"
    )
    with serving([sys.executable, "-c", script]) as server:
        assert server.info["backend"] == "numpy"


def test_callers_do_not_notice_a_killed_worker_and_its_gauges_go():
    with serving([*SERVE, "--workers", "2"]) as server, Client(server.url) as client, ThreadPoolExecutor(6) as pool:
        wait_for_workers(server, 2)
        with begun(server.url, 100) as doomed:
            doomed.send(bytes(100))
            assert answer_to(doomed).status_code == 400  # and the log now says which worker has this connection
            victim = json.loads(logged(server, "bad_body"))["pid"]
            doomed.request("POST", "/v1/nms", b"", {"Content-Length": 100})
            until(lambda: scrape(server.url)["requests_in_flight",])
            calls = [pool.submit(client.nms, **NMS) for _ in range(200)]
            calls[30].result()
            os.kill(victim, signal.SIGKILL)
            assert [len(call.result()[0]) for call in calls] == [1] * 200
            wait_for_workers(server, 3)
            until(lambda: scrape(server.url)["requests_in_flight",] == 0)


def logged(server, words):
    return until(lambda: next((line for line in server.log.read_text().splitlines() if words in line), None))


def test_workers_do_not_outlive_a_killed_supervisor(tmp_path):
    with serving([*SERVE, "--workers", "2"], TMPDIR=str(tmp_path)) as server:
        wait_for_workers(server, 2)
        server.process.kill()
        until(lambda: is_refused(server.url))
        until(lambda: server.log.read_text().count("Finished server process") == 2)
    assert list(tmp_path.iterdir()) == []


def test_a_hung_worker_is_replaced_and_a_busy_one_is_not():
    script = "from boxwright_service import *; from boxwright_service import workers; workers.MAX_SILENT_SECONDS = 5;"
    script += "serve(Settings(backend='numpy', workers=2))"
    with serving([sys.executable, "-c", script]) as server:
        wait_for_workers(server, 2)
        os.kill(victim := until(server.workers)[0], signal.SIGSTOP)
        wait_for_workers(server, 3)
        assert re.findall(r"Worker (\d+) exited", server.log.read_text()) == [str(victim)]
