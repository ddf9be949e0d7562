"""The server on the CUDA back end, with the emulator for a GPU."""

import sys
import time
from pathlib import Path

import httpx
import pytest

from benchmarks.servers import serving
from boxwright import BackendError, BadArgumentError, Detector, OverloadedError
from boxwright.postprocess.backend import cuda_backend
from boxwright_client import Client
from boxwright_service import Settings, create_app, running
from tests.emulator.device import EmulatedDevice
from tests.support.messages import assert_refused
from tests.support.samples import YOLO, assert_same_detections, yolo_heads

pytestmark = pytest.mark.emulated

NOTING_SERVER = """
import multiprocessing, os, pathlib
from boxwright import backends
from boxwright_service import Settings, serve
from tests.emulator.device import EmulatedDevice

def noted(*arguments):
    pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").write_text(multiprocessing.current_process().name)
    return EmulatedDevice(*arguments)

backends.CupyDevice = noted
if __name__ == "__main__":
    serve(Settings(workers=2))
"""


@pytest.fixture
def device():
    return EmulatedDevice(max_bytes=100_000)


@pytest.fixture
def cuda_url(device):
    with running(create_app(Settings(), cuda_backend(device))) as url:
        yield url


def test_a_full_gpu_is_a_503_and_the_next_request_works(cuda_url, device):
    wanted = Detector(**YOLO).detect(yolo_heads(), backend=cuda_backend(EmulatedDevice()))
    others = device.allocate(device.max_bytes - 1000)
    answer = httpx.post(f"{cuda_url}/v1/detect", json={"detector": YOLO, "heads": [h.tolist() for h in yolo_heads()]})
    assert (answer.status_code, answer.json()["code"]) == (503, "overloaded")
    assert "Retry-After" in answer.headers
    with Client(cuda_url, retries=0) as client:
        with pytest.raises(OverloadedError, match="The GPU is out of memory"):
            client.detect(YOLO, yolo_heads())
        del others
        assert_same_detections(client.detect(YOLO, yolo_heads()), wanted)
    assert httpx.get(f"{cuda_url}/readyz").status_code == 200


def test_a_request_that_can_never_fit_is_a_413(cuda_url):
    answer = httpx.post(f"{cuda_url}/v1/detect", json={"detector": YOLO, "heads": [h.tolist() for h in yolo_heads(50)]})
    assert_refused(answer, 413, "over_limit", None, "the limit of 100,000 (max_device_bytes)")


def test_a_gpu_with_no_byte_free_is_still_ready(cuda_url, device):
    everything = device.allocate(device.max_bytes)
    assert httpx.get(f"{cuda_url}/readyz").status_code == 200
    assert device.used_bytes == len(everything.bytes)


def test_a_lost_gpu_fails_readyz_but_not_healthz(cuda_url, device, caplog):
    assert httpx.get(f"{cuda_url}/readyz").status_code == 200
    device.lost = True
    answer = httpx.get(f"{cuda_url}/readyz")
    assert (answer.status_code, answer.json()["code"]) == (503, "backend_unavailable")
    assert httpx.get(f"{cuda_url}/healthz").status_code == 200
    assert "it is lost" in caplog.text
    with Client(cuda_url, retries=0) as client, pytest.raises(BackendError, match="it is lost"):
        client.detect(YOLO, yolo_heads())


def test_the_sdk_says_how_to_send_a_gpu_tensor(url, device):
    with Client(url) as client, pytest.raises(BadArgumentError, match=r"heads\[0\] is on a GPU.*\.cpu\(\)"):
        client.detect(YOLO, [device.put(head) for head in yolo_heads()])


def test_cuda_starts_in_each_worker_and_never_in_their_parent(tmp_path):
    (script := tmp_path / "server.py").write_text(NOTING_SERVER)
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "BOXWRIGHT_MAX_DEVICE_BYTES": "5000000"}
    with serving([sys.executable, script], **environment) as server:
        assert (server.info["backend"], server.info["limits"]["max_device_bytes"]) == ("cuda", 5_000_000)
        deadline = time.monotonic() + 60
        while server.log.read_text().count("startup complete") < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
    names = [note.read_text() for note in tmp_path.glob("*.pid")]
    assert len(names) == 3, "one trial, and two workers"
    assert "MainProcess" not in names
