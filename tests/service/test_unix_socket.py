import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from benchmarks.servers import serving
from boxwright import Detector
from boxwright_client import ConnectionFailedError
from tests.support.samples import YOLO, assert_same_detections, yolo_heads
from tests.support.servers import SERVE


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket
        yield Path(folder, "box wright.sock")


def refusal(path):
    return subprocess.run([*SERVE, "--uds", path], capture_output=True, text=True, timeout=60, check=False).stderr


@pytest.mark.parametrize(("call", "workers"), [("sync", "1"), ("async", "2")], indirect=["call"])
def test_a_server_replaces_a_dead_ones_socket_but_not_a_live_ones(call, path, workers):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with serving([*SERVE, "--workers", workers], uds=path) as server:
        assert f"--uds {path}: another server is listening there." in refusal(path)
        assert_same_detections(call(server.url, "detect", YOLO, yolo_heads()), Detector(**YOLO).detect(yolo_heads()))
    assert not path.exists()
    with pytest.raises(ConnectionFailedError, match=f"The connection to {path} failed"):
        call(server.url, "info", settings={"retries": 0})


def test_a_file_is_left_alone(path):
    path.write_text("mine")
    assert refusal(path).endswith(f"--uds {path}: Address already in use.\n")
    assert path.read_text() == "mine"
