"""Split heads, tables and a spec's options, through every door."""

import json

import httpx
import numpy as np
import pytest
from PIL import Image

from boxwright import Detector
from boxwright_client import Client
from tests.sdk.test_sparse_heads import watched
from tests.specs.test_tables import BOXES, ENDINGS, spec_for
from tests.specs.test_what_people_type import ROWS, SPEC
from tests.support.export_samples import EXPORTS
from tests.support.samples import assert_same_detections
from tests.support.servers import cpu_server

WITH_OPTIONS = SPEC | {"options": {"nms": "none", "score_threshold": 0.45, "class_thresholds": {"cat": 0.5}}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (path := tmp_path_factory.mktemp("exports") / "detectors.json").write_text(
        json.dumps({"pets": WITH_OPTIONS, "nine": EXPORTS["nine"][0]} | {name: spec_for(name) for name in ENDINGS})
    )
    with cpu_server(detectors=path) as url:
        yield url


@pytest.mark.parametrize("name", EXPORTS)
def test_the_sdk_sends_an_exports_rows(url, name):
    (spec, heads, *_), (client, sent) = EXPORTS[name], watched(url)
    with client:
        for _ in range(2):  # the server remembers the first's header
            assert_same_detections(client.detect(spec, heads), Detector(**spec).detect(heads))
    assert sent == ["dense" if name == "yolo26, end to end" else "sparse"] * 2


def infer(url, model, heads, **parameters):
    datatypes = {"float32": "FP32", "float64": "FP64", "int32": "INT32", "int64": "INT64", "uint16": "UINT16"}
    inputs = [
        {
            "name": f"head_{at}",
            "shape": head.shape,
            "datatype": datatypes[head.dtype.name],
            "data": head.ravel().tolist(),
        }
        for at, head in enumerate(heads)
    ]
    answer = httpx.post(f"{url}/v2/models/{model}/infer", json={"inputs": inputs, "parameters": parameters})
    return np.reshape(answer.raise_for_status().json()["outputs"][1]["data"], (-1, 4))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_table_through_the_sdk_json_and_v2(url, ending):
    heads = list(map(np.nan_to_num, ENDINGS[ending]))
    with Client(url) as client:
        np.testing.assert_allclose(
            client.detect(ending, heads, [Image.new("L", (200, 100))])[0].boxes, BOXES, atol=1e-4
        )
    answer = httpx.post(f"{url}/v1/detect", json={"detector": ending, "heads": [head.tolist() for head in heads]})
    np.testing.assert_allclose(answer.json()["results"][0]["boxes"], BOXES, atol=1e-4)
    np.testing.assert_allclose(infer(url, ending, heads), BOXES, atol=1e-4)
    assert httpx.get(f"{url}/v2/models/{ending}").is_success


def test_split_heads_through_v2_with_an_unread_one_in_uint16(url):
    spec, heads, *_ = EXPORTS["nine"]
    heads = [head[:1].astype("u2" if at == 2 else "f4") for at, head in enumerate(heads)]
    np.testing.assert_allclose(infer(url, "nine", heads), Detector(**spec).detect(heads)[0].boxes)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("detector", ["pets", WITH_OPTIONS])
def test_only_the_options_that_a_caller_names_override_the_specs(url, detector, sparse):
    heads = [np.pad(ROWS, ((0, 0), (0, 90), (0, 0)))]
    with Client(url, sparse=sparse) as client:
        assert client.detect(detector, heads)[0].labels == ("cat", "cat", "dog")
        assert client.detect(detector, heads, nms="greedy", score_threshold=0.25)[0].labels == ("cat", "dog", "0")
        assert client.detect(detector, heads, classes=["dog"])[0].labels == ("dog",)
    assert len(infer(url, "pets", heads, classes='["cat"]')) == 2


def test_so_do_only_the_flags_that_a_command_is_given(boxwright, tmp_path):
    np.savez(tmp_path / "heads.npz", ROWS[0])
    (tmp_path / "pets.json").write_text(json.dumps(WITH_OPTIONS))
    for flags, labels in (("", ["cat", "cat", "dog"]), ("--score-threshold 0.25 --class dog --class 2", ["dog", "0"])):
        printed = boxwright(f"detect heads.npz --detector pets.json --json {flags}")
        assert json.loads(printed)["results"][0]["labels"] == labels
