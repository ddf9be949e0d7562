"""The presets whose geometry is their own give the library's results through the SDK, sparse or dense, and as JSON."""

from dataclasses import replace

import numpy as np
import pytest

from boxwright import BadArgumentError, Detector
from boxwright.core.validation import parse
from boxwright.postprocess.backend import CPU
from boxwright.postprocess.calls import Detect
from boxwright.postprocess.run import prepare, run
from boxwright.postprocess.sparse_heads import to_sparse_heads
from boxwright_client import Client
from tests.sdk.test_sparse_heads import watched
from tests.support.geometry_samples import MAKERS, SAMPLES, hailo_list
from tests.support.samples import assert_same_detections

pytestmark = pytest.mark.filterwarnings("error::boxwright.BoxwrightWarning")


def make_batch(name, seed):
    samples = [MAKERS[name](np.random.default_rng([seed, image])) for image in range(1 if name == "hailo_list" else 2)]
    return [
        np.concatenate(parts, dtype=np.float32) for parts in zip(*(sample.heads for sample in samples), strict=True)
    ]


@pytest.mark.parametrize("name", MAKERS)
def test_sparse_and_dense_heads_give_the_librarys_results(url, name):
    fields = SAMPLES[name].fields
    client, sent = watched(url)
    with client, Client(url, sparse=False) as dense:
        for seed in range(3):  # The server takes a shortcut with a sparse call that it has seen before.
            heads = make_batch(name, seed)
            (wanted, *_) = results = Detector(**fields).detect(heads, return_indices=True)
            for found in (
                client.detect(fields, heads, return_indices=True),
                dense.detect(fields, heads, return_indices=True),
            ):
                assert_same_detections(found, results)
                np.testing.assert_array_equal(found[0].indices, wanted.indices)
                for got, expected in zip(found, results, strict=True):
                    np.testing.assert_array_equal(got.keypoints, expected.keypoints)
    assert sent == ["sparse"] * 3


@pytest.mark.parametrize("counts", [[0] * 300, [*[0] * 299, 2]])
def test_the_sdk_sends_more_classes_than_a_request_may_have_heads(url, counts):
    fields, heads, _ = hailo_list(np.random.default_rng(0), counts)
    with Client(url) as client:
        (found,) = client.detect(fields, heads)
    assert found.class_ids.tolist() == [299] * counts[-1]


@pytest.mark.parametrize("name", ["hailo_list", "hailo_padded"])
def test_rows_by_class_as_json(http, name):
    fields, heads, _ = SAMPLES[name]
    lists = [head.tolist() for head in heads]
    (result,) = http.post("/v1/detect", json={"detector": fields, "heads": lists}).json()["results"]
    (wanted,) = Detector(**fields).detect(heads)
    np.testing.assert_allclose(result["boxes"], wanted.boxes, atol=1e-3)
    assert result["class_ids"] == wanted.class_ids.tolist()
    assert http.post("/v1/inspect", json={"heads": lists}).json()["candidates"][0]["detector"]["preset"] == "hailo-nms"


def test_sparse_keypoints_must_have_the_rows_that_are_kept():
    fields, heads, _ = SAMPLES["rockchip_pose"]
    call = parse(Detect, {"detector": fields, "heads": heads})
    *levels, points = to_sparse_heads(call.job)
    points = replace(points, indices=points.indices - 1)
    with pytest.raises(BadArgumentError, match=r"heads\[3\].indices lacks"):
        run(prepare(call.spec, [*levels, points], None, call.options), CPU)
