from pathlib import Path

import pytest

from tests.emulator.modules import under_address_sanitizer


@pytest.mark.emulated
def test_no_kernel_leaves_its_buffers():
    tests = Path(__file__).with_name("test_against_numpy.py")
    run = under_address_sanitizer("-m", "pytest", tests, "-qs", "--sanitized", "-m", "emulated", "-k", "not reversed")
    assert run.returncode == 0, run.stdout + run.stderr
    assert " passed" in run.stdout
