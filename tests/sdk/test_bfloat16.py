"""bfloat16 heads on the wire, in every form, give what the equal float32 values give."""

import json

import httpx
import numpy as np
import pytest

from boxwright import Detector
from boxwright.core.tensor_forms import Sparse
from boxwright.core.validation import as_mapping
from boxwright.postprocess.run import prepare
from boxwright.postprocess.sparse_heads import to_sparse_heads
from boxwright.protocol.frames import FRAME_MEDIA_TYPE, pack_frame
from boxwright.specs.options import DEFAULT_OPTIONS
from tests.support.messages import assert_refused, in_base64
from tests.support.samples import YOLO, assert_same_detections, yolo_heads
from tests.support.servers import cpu_server

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

HEADS = [head.astype(bfloat16) for head in yolo_heads()]
WIDE_HEADS = [head.astype(np.float32) for head in HEADS]
BINARY_FRAME = {"Content-Type": FRAME_MEDIA_TYPE}
V2_DATATYPES = {"bfloat16": "BF16", "float32": "FP32"}


def as_flat_list(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.astype(np.float32).ravel().tolist()}


def detect_with_json(http, heads):
    response = http.post("/v1/detect", json={"detector": "street", "heads": heads})
    assert response.status_code == 200, response.text
    return response.json()["results"]


def post_binary_frame(http, heads):
    return http.post("/v1/detect", content=pack_frame({"detector": YOLO, "heads": heads}), headers=BINARY_FRAME)


def infer(http, heads, form, model="street"):
    inputs = []
    for index, head in enumerate(heads):
        described = {"name": f"head_{index}", "shape": head.shape, "datatype": V2_DATATYPES[head.dtype.name]}
        if form == "binary":
            described["parameters"] = {"binary_data_size": head.nbytes}
        else:
            values = head.astype(np.float32)
            described["data"] = (values.ravel() if form == "flat" else values).tolist()
        inputs.append(described)
    header = json.dumps({"inputs": inputs}).encode()
    data = b"".join(head.tobytes() for head in heads) if form == "binary" else b""
    headers = {"Inference-Header-Content-Length": str(len(header))}
    return http.post(f"/v2/models/{model}/infer", content=header + data, headers=headers)


@pytest.mark.parametrize("write", [as_flat_list, in_base64])
def test_in_json(http, write):
    found = detect_with_json(http, list(map(write, HEADS)))
    assert found == detect_with_json(http, list(map(write, WIDE_HEADS)))
    assert found[0]["scores"]


def test_in_a_binary_frame(http):
    response = post_binary_frame(http, HEADS)
    assert response.status_code == 200
    assert response.content == post_binary_frame(http, WIDE_HEADS).content


def test_as_the_values_of_sparse_heads(http):
    wide = [(head - 0.5).astype(bfloat16).astype(np.float32) for head in yolo_heads()]
    sparse = to_sparse_heads(prepare(Detector(**YOLO).spec, wide, None, DEFAULT_OPTIONS))
    narrow = [Sparse(head.shape, head.indices, head.values.astype(bfloat16), head.gated_at) for head in sparse]
    in_json = [
        as_mapping(head) | {"indices": head.indices.tolist(), "values": in_base64(head.values)} for head in narrow
    ]
    found = detect_with_json(http, in_json)
    assert found == detect_with_json(http, list(map(in_base64, wide)))
    assert any(result["scores"] for result in found)
    assert post_binary_frame(http, narrow).content == post_binary_frame(http, sparse).content


def test_through_the_sdk(call, url):
    assert_same_detections(call(url, "detect", YOLO, HEADS), Detector(**YOLO).detect(WIDE_HEADS))


@pytest.mark.parametrize("form", ["binary", "flat", "nested"])
def test_on_v2(http, form):
    response = infer(http, HEADS, form)
    assert response.status_code == 200, response.text
    assert response.json() == infer(http, WIDE_HEADS, form).json()


def test_the_float32_copy_counts_against_the_memory_limit():
    head = np.zeros((1, 84, 8400), bfloat16)
    with cpu_server(max_working_bytes=2 * head.nbytes - 1) as url, httpx.Client(base_url=url) as http:
        for response in (post_binary_frame(http, [head]), infer(http, [head], "binary", model="yolov8")):
            assert_refused(response, 413, "over_limit", None, f"could take {2 * head.nbytes:,} bytes")
