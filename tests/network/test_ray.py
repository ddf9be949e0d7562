"""`boxwright serve-ray`, on a real local cluster that is told it has one GPU."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.servers import BOXWRIGHT, RAY_ALONE, serving
from boxwright import BadArgumentError, Detector
from boxwright.backends.startup import CPU
from boxwright_client import Client
from tests.network.conftest import LABELS
from tests.network.probes import until
from tests.samples import YOLO, assert_same_detections, yolo_heads

ONE_GPU = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 4, "GPU": 1})}
PATIENT = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "30"}  # beside other tests, Ray's proxy can be slow to start


def test_two_replicas_share_a_gpu_and_callers_outlive_one(detectors_file):
    command = [*BOXWRIGHT, "serve-ray", "--gpus", "0.5", "--backend", CPU.name, "--detectors", detectors_file]
    wanted = Detector(**YOLO, labels=LABELS).detect(yolo_heads())
    with (
        serving(command, BOXWRIGHT_API_KEY="s3cret", **RAY_ALONE, **ONE_GPU, **PATIENT) as server,
        Client(server.url, api_key="s3cret") as client,
        ThreadPoolExecutor(4) as pool,
    ):
        until(lambda: len(server.workers()) == 2 or not client.info())
        assert httpx.get(f"{server.url}/v1/info").status_code == 401
        assert 'replica="' in httpx.get(f"{server.url}/metrics", headers={"Authorization": "Bearer s3cret"}).text
        calls = [pool.submit(client.detect, "street", yolo_heads()) for _ in range(150)]
        calls[20].result()
        os.kill(server.workers()[0], signal.SIGKILL)
        for call in calls:
            assert_same_detections(call.result(), wanted)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "s3cret" not in server.log.read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's own
def test_replicas_that_could_never_start_are_refused():
    from boxwright_service.cluster import _check_room

    _check_room({"CPU": 8, "GPU": 2}, 4, 0.4)
    for replicas, gpus in ((5, 0.4), (9, 0)):
        with pytest.raises(BadArgumentError, match="do not fit this machine's 8 CPUs and 2 GPUs"):
            _check_room({"CPU": 8, "GPU": 2}, replicas, gpus)
