"""With no compiler, the wheel is still built. It works on NumPy, and says how to get the core."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from benchmarks.servers import serving
from boxwright import Detector
from boxwright_client import Client
from tests.installs.elsewhere import PYTHON, ROOT, environment_with
from tests.support.samples import YOLO, assert_same_detections, yolo_heads

pytestmark = pytest.mark.slow

BOXWRIGHT = [*PYTHON, "-m", "boxwright_cli"]
ADVICE = "install a C++ compiler"


def build_wheel(folder, require_core):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for CMake
    environment = os.environ | {"CXX": "no-such-compiler", "BOXWRIGHT_REQUIRE_CORE": require_core, "PATH": path}
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    done = build_wheel(folder, require_core="0")
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


def run(installed, *arguments):
    environment = os.environ | environment_with(installed) | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([*BOXWRIGHT, *arguments], env=environment, capture_output=True, text=True, check=False)


def test_the_wheel_has_every_file_of_the_packages(installed):
    for package in ROOT.glob("*/boxwright*"):
        for path in package.rglob("*.*"):
            assert path.suffix == ".pyc" or (installed / path.relative_to(package.parent)).is_file()
    assert not list(installed.rglob("*.so"))


def test_selftest_passes_on_numpy_and_says_so(installed):
    done = run(installed, "selftest")
    assert done.returncode == 0, done.stderr
    assert "checks pass: numpy on cpu" in done.stdout
    assert ADVICE in done.stdout


def test_asking_for_the_core_is_refused(installed):
    done = run(installed, "selftest", "--backend", "native")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert ADVICE in done.stderr


def test_the_server_answers_and_says_so(installed):
    with serving([*BOXWRIGHT, "serve"], CUDA_VISIBLE_DEVICES="", **environment_with(installed)) as server:
        (warning,) = server.info["warnings"]
        assert (server.info["backend"], warning["code"]) == ("numpy", "no_native_core")
        assert ADVICE in warning["message"]
        assert ADVICE in server.log.read_text()
        with Client(server.url, trust_env=False) as client:
            got = client.detect(YOLO, yolo_heads())
    assert_same_detections(got, Detector(**YOLO).detect(yolo_heads(), backend="numpy"))


def test_a_build_that_requires_the_core_fails(tmp_path):
    done = build_wheel(tmp_path, require_core="1")
    assert done.returncode
    assert "The native core needs a C++ compiler" in done.stdout + done.stderr
