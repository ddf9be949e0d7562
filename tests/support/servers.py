"""Fixtures for tests that talk to a real uvicorn on a loopback port, or that run a command."""

import asyncio
import gc
import json
import math
import os
import subprocess
import sys

import httpx
import pytest

from benchmarks.servers import BOXWRIGHT
from boxwright.postprocess.backend import CPU
from boxwright_client import AsyncClient, Client
from boxwright_service import Settings, admission, create_app, running
from tests.support.samples import SSD, YOLO

SERVE = [*BOXWRIGHT, "serve", "--backend", CPU.name]
IN_OWN_SESSION = [sys.executable, "-c", "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"]
"""Before a command, this makes it the leader of a new session and process group."""
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "PYTHONUTF8": "1"}
LABELS = ["Fußgänger", "[bold]自行车", "<b>\x1b[2J"]


def cpu_server(backend=None, **settings):
    """Unless a test is of that limit, its verdict must not depend on how slow the machine is."""
    return running(create_app(Settings(backend=CPU.name, **{"max_cpu_seconds": 600} | settings), backend))


@pytest.fixture(scope="session")
def detectors_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("detectors") / "detectors.json"
    path.write_text(json.dumps({"street": YOLO | {"labels": LABELS}, "ssd/ünï 1": SSD | {"background_class": None}}))
    return path


@pytest.fixture(scope="session")
def url(detectors_file):
    with cpu_server(detectors=detectors_file, max_body_bytes=2**20) as url:
        yield url


@pytest.fixture(scope="session")
def http(url):
    with httpx.Client(base_url=url, trust_env=False) as http:
        yield http


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(autouse=True, scope="module")
def leave_no_garbage():
    """httpcore does not close a Unix socket that failed to connect, and a later file might record its warning."""
    yield
    gc.collect()


@pytest.fixture
def patient(monkeypatch):
    """No upload to a server in this process gives way for having stalled, however slow the machine is."""
    monkeypatch.setattr(admission, "MAX_IDLE_UPLOAD_SECONDS", math.inf)


@pytest.fixture(params=["sync", "async"])
def call(request):
    """Call one method, on each kind of client."""

    def blocking(url, method, *args, settings=None, **kwargs):
        with Client(url, **settings or {}) as client:
            return getattr(client, method)(*args, **kwargs)

    async def awaiting(url, method, *args, settings=None, **kwargs):
        async with AsyncClient(url, **settings or {}) as client:
            return await getattr(client, method)(*args, **kwargs)

    return blocking if request.param == "sync" else lambda *args, **kwargs: asyncio.run(awaiting(*args, **kwargs))


@pytest.fixture
def boxwright(tmp_path):
    """Run the command in `tmp_path`. Gives what it printed, or its complaint."""

    def run(line, *more, status=0, **environment):
        command, environment = [*BOXWRIGHT, *line.split(), *more], os.environ | NO_GPU | environment
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return run
