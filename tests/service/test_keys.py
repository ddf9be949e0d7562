import json
import ssl
import subprocess

import httpx
import numpy as np
import pytest

from benchmarks.servers import BOXWRIGHT, free_port, serving
from boxwright import BadArgumentError
from boxwright_client import Client, UnauthorizedError
from boxwright_service import Settings
from tests.support.messages import NMS, assert_refused
from tests.support.samples import YOLO, yolo_heads
from tests.support.servers import SERVE, cpu_server

KEY = "s3cret-Key_+/="


@pytest.fixture(scope="module")
def url():
    with cpu_server(api_key=f"{KEY}\n") as url:
        yield url


def test_only_the_health_routes_are_open(url):
    with httpx.Client(base_url=url) as http:
        document = http.get("/openapi.json", headers={"Authorization": f"bearer {KEY}"}).json()
        routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
        routes += [("get", path) for path in ("/docs", "/redoc", "/openapi.json", "/nope", "/healthz/../metrics")]
        open_paths = {path for method, path in routes if http.request(method, path).status_code != 401}
    assert open_paths == {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
    assert open_paths == {path for path, one in document["paths"].items() if one.get("get", {}).get("security") == []}


@pytest.mark.parametrize("header", [KEY, f"Basic {KEY}", "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", "Bearer é"])
def test_a_wrong_key(url, header):
    response = httpx.post(f"{url}/v1/nms", json=NMS, headers={"Authorization": header.encode()})
    assert_refused(response, 401, "unauthorized", None, "API key")
    assert (response.headers["WWW-Authenticate"], KEY[:-1] in response.text) == ("Bearer", False)


def test_the_sdk_sends_it(call, url):
    assert len(call(url, "detect", YOLO, yolo_heads(), settings={"api_key": KEY})) == 2
    with pytest.raises(UnauthorizedError, match="needs an API key"):
        call(url, "detect", "yolov3", yolo_heads())


@pytest.mark.parametrize("key", ["", "two words", "clé", "line\nbreak"])
def test_a_key_that_cannot_be_sent_is_refused_and_not_shown(key):
    for make in (Settings.from_flags, Client):
        with pytest.raises(BadArgumentError, match="An API key is one or more") as refusal:
            make(api_key=key)
        assert repr(key) not in str(refusal.value)


def test_workers_ask_for_it_and_never_log_it(boxwright, tmp_path):
    np.savez(tmp_path / "heads.npz", *yolo_heads(1))
    (tmp_path / "spec.json").write_text(json.dumps(YOLO))
    with serving([*SERVE, "--workers", "2"], BOXWRIGHT_API_KEY=KEY) as server:
        assert httpx.get(f"{server.url}/v1/info?key={KEY}", headers={"Authorization": KEY}).status_code == 401
        line = f"detect heads.npz --detector spec.json --json --url {server.url}"
        assert json.loads(boxwright(line, BOXWRIGHT_API_KEY=KEY))["results"]
        assert KEY not in server.log.read_text()
    assert KEY not in repr(Settings(api_key=KEY))


@pytest.mark.needs("openssl")
def test_tls(boxwright, tmp_path):
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=me"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *make.split()], cwd=tmp_path, capture_output=True, check=True)
    assert "cert.pem: TLS needs a certificate and its own key" in boxwright("serve --ssl-certfile cert.pem", status=1)
    port, trust = free_port(), ssl.create_default_context(cafile=tmp_path / "cert.pem")
    line = f"serve --backend numpy --ssl-certfile cert.pem --ssl-keyfile key.pem --port {port} --drain-seconds 0"
    with subprocess.Popen([*BOXWRIGHT, *line.split()], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            with Client(f"https://127.0.0.1:{port}", verify=trust, retries=12) as client:
                assert client.healthz() == {"status": "ok"}
                assert boxwright("ready", BOXWRIGHT_PORT=str(port), BOXWRIGHT_SSL_CERTFILE="cert.pem") == "ready\n"
                process.terminate()
                assert process.wait(25) == 0  # the idle client never answers TLS's goodbye, which asyncio gives 30 s
        finally:
            process.terminate()
