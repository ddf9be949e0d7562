"""The manual's calls work as typed, but for the port."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.network.conftest import cpu_server

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def url():
    with cpu_server() as url:
        yield url


def block(start, url="", page="README.md"):
    code = re.search(rf"```\w+\n({start}.*?)\n```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
    return code.replace("127.0.0.1:8000", url.removeprefix("http://"))


@pytest.mark.needs("curl")
def test_the_curl_call_gives_the_answer_shown(url):
    done = subprocess.run(block("curl", url), shell=True, capture_output=True, text=True, check=True)
    assert done.stdout == block('{"results"')


def test_the_python_call(url, capsys):
    names = {}
    exec(block("import", url), names)
    np.testing.assert_allclose(names["found"].boxes, [[270, 140, 370, 340]], rtol=1e-6)
    assert str(names["found"].boxes) in capsys.readouterr().out


def test_the_triton_call(url):
    names = {}
    exec(block("import", url, "docs/triton.md"), names)
    assert names["boxes"].tolist() == [[270, 140, 370, 340]]
