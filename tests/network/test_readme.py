"""The manual's calls work as typed, but for the port."""

import subprocess

import numpy as np
import pytest

from tests.manual import code_block
from tests.network.conftest import cpu_server


@pytest.fixture(scope="module")
def url():
    with cpu_server() as url:
        yield url


@pytest.mark.needs("curl")
def test_the_curl_call_gives_the_answer_shown(url):
    done = subprocess.run(code_block("curl", url), shell=True, capture_output=True, text=True, check=True)
    assert done.stdout == code_block('{"results"')


def test_the_python_call(url, capsys):
    names = {}
    exec(code_block("import", url), names)
    np.testing.assert_allclose(names["found"].boxes, [[270, 140, 370, 340]], rtol=1e-6)
    assert str(names["found"].boxes) in capsys.readouterr().out


def test_the_triton_call(url):
    names = {}
    exec(code_block("import", url, "docs/triton.md"), names)
    assert names["boxes"].tolist() == [[270, 140, 370, 340]]
