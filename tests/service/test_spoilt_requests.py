"""Whatever is sent, the answer is never a 500, and never fails to come."""

import gc
import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.wire_forms import wire_forms
from benchmarks.workloads import Workload
from boxwright.protocol.frames import FRAME_MAGIC, pack_frame, split_frame
from tests.support.messages import EXAMPLES, FRAME, changed
from tests.support.samples import YOLO, yolo_heads
from tests.support.servers import cpu_server

pytestmark = pytest.mark.slow

FORMS = wire_forms(Workload(YOLO, [head * 2 - 3 for head in yolo_heads(1)]), "street")


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_change_to_a_request_gives_a_500(http, data):
    route = data.draw(st.sampled_from(sorted(EXAMPLES)))
    request = changed(data, data.draw(st.sampled_from(list(EXAMPLES[route].values()))))
    if data.draw(st.booleans()):
        response = http.post(f"/v1/{route}", content=pack_frame(request), headers=FRAME)
    else:
        response = http.post(f"/v1/{route}", content=json.dumps(request))
        assert response.is_error or b"null" not in response.content, "orjson writes a NaN as null"
    assert response.status_code in (200, 400, 404, 413, 422)


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_change_to_a_bodys_bytes_gives_a_500(http, name, data):
    form = FORMS[name]
    zipped_later = "gzip" in name and data.draw(st.booleans())
    body = bytearray(gzip.decompress(form.body) if zipped_later else form.body)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, 500) | st.integers(0, len(body)))  # the structure comes first
        new = data.draw(st.sampled_from([b"-", b"0", b"9" * 9, b"[", b"\xff" * 4, b""]) | st.binary(max_size=4))
        body[at : at + data.draw(st.sampled_from([len(new), len(new), 0, 1, len(body)]))] = new
    response = http.post(form.path, content=gzip.compress(body) if zipped_later else bytes(body), headers=form.headers)
    assert response.status_code in (200, 400, 404, 413, 422)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_change_to_a_sparse_frames_header_gives_a_500(http, data):
    header, tensors = split_frame(FORMS["Sparse frame"].body)
    text = json.dumps(changed(data, json.loads(bytes(header)))).encode()
    body = FRAME_MAGIC + len(text).to_bytes(4, "little") + text + tensors
    assert http.post("/v1/detect", content=body, headers=FRAME).status_code in (200, 400, 404, 413, 422)


def test_no_request_leaves_its_tensors_to_the_cycle_collector(http):
    """`serve` runs it seldom."""

    def held():
        http.get("/healthz")  # by now the others are over
        return sum(isinstance(one, memoryview | json.JSONDecodeError) for one in gc.get_objects())

    def send_all():
        for form in FORMS.values():
            for body in (
                form.body,
                form.body[:-9],
                b"x" + form.body,
                form.body.replace(b"multi_label", b"multi_lapel"),
            ):
                http.post(form.path, content=body, headers=form.headers)
        for route, examples in EXAMPLES.items():
            for example in examples.values():
                http.post(f"/v1/{route}", content=pack_frame(example), headers=FRAME).raise_for_status()
        for heads in (yolo_heads(9), [head * np.nan for head in yolo_heads(9)], yolo_heads(99)[:1]):  # in threads
            http.post("/v1/detect", content=pack_frame({"detector": "street", "heads": heads}), headers=FRAME)

    gc.collect()
    gc.disable()
    try:
        send_all()
        before = held()
        send_all()
        assert held() <= before
    finally:
        gc.enable()


def test_schemathesis_finds_nothing(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = f"--checks {checks} --phases examples,fuzzing --max-examples 12 --seed 1 --request-timeout 20"
    with cpu_server(api_key="key") as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", *options.split()]
        command += ["--header", "Authorization: Bearer key", "--suppress-health-check", "all"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout
