"""A sparse head gives what its dense tensor gives: the same bits, or the same refusal."""

import re
from functools import partial

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, OverLimitError, ops
from boxwright.core.tensors import stored_values
from boxwright.core.validation import parse
from boxwright.postprocess.calls import Detect
from boxwright.postprocess.sparse_heads import to_sparse_heads
from boxwright.protocol.frames import pack_frame, unpack_frame
from tests.support.family_samples import FAMILIES
from tests.support.samples import SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads
from tests.support.sparse_samples import outcome, random_case

pytestmark = pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")


def in_sparse_form(detector, heads, options):
    """As the server receives them."""
    sparse = to_sparse_heads(parse(Detect, {"detector": detector.spec, "heads": heads, "options": options}).job)
    return sparse and unpack_frame(pack_frame(sparse))


@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_and_dense_give_identical_outcomes(backend, family, monkeypatch):
    monkeypatch.setattr("boxwright.postprocess.sparse_heads._DESCRIPTION_BYTES", -np.inf)  # so that all are sent sparse
    nonempty = 0
    rejected = 0
    thinner = 0
    for seed in range({"numpy": 150, "native": 40, "cuda": 16}[backend.name]):
        detector, heads, options = random_case(np.random.default_rng(seed), family)
        detect = partial(detector.detect, backend=backend)
        sparse = in_sparse_form(detector, heads, options)
        wanted = outcome(detect, heads, options)
        assert outcome(detect, sparse, options) == wanted, f"seed {seed}"
        higher = options | {"score_threshold": (1 + options["score_threshold"]) / 2}
        assert outcome(detect, sparse, higher) == outcome(detect, heads, higher), f"seed {seed}"
        rejected += isinstance(wanted, tuple)
        nonempty += isinstance(wanted, list) and any(found["scores"][2] for found in wanted)
        thinner += sum(np.prod(head["values"]["shape"]) for head in sparse) < sum(
            stored_values(head).size for head in heads
        )
    assert min(nonempty, thinner) > seed // 4, "the cases would prove little"
    assert rejected or backend.name != "numpy"


def by_hand(head, rows):
    """`YOLO`'s head in the documented form, without the library's help."""
    values = head.reshape(len(head), 2, 8, -1).transpose(0, 1, 3, 2).reshape(-1, 8)
    return {"shape": head.shape, "indices": rows, "values": values[rows].tolist(), "gated_at": 0.25}


def test_a_row_that_is_left_out_is_no_candidate(backend):
    heads = yolo_heads()
    rows = ([1, 7, 11, 12, 20], [])
    sparse = list(map(by_hand, heads, rows))
    objectness = heads[0][:, 4::8]
    objectness[~np.isin(np.arange(objectness.size), rows[0]).reshape(objectness.shape)] = -99
    heads[1][:, 4::8] = -99
    detector = Detector(**YOLO)
    assert_same_detections(detector.detect(sparse, backend=backend), detector.detect(heads, backend=backend))


def test_sparse_and_dense_heads_may_be_mixed(backend):
    heads = yolo_heads()
    detector = Detector(**YOLO)
    mixed = [heads[0], by_hand(heads[1], np.arange(96, dtype="i1"))]
    assert_same_detections(detector.detect(mixed, backend=backend), detector.detect(heads, backend=backend))


def test_heads_stay_dense_unless_that_is_larger():
    heads = yolo_heads(batch=9)
    detector = Detector(**YOLO)
    assert in_sparse_form(detector, heads, {"score_threshold": 0.01}) is None
    assert in_sparse_form(detector, heads, {"score_threshold": 0.9, "class_thresholds": {1: 0}}) is None
    sparse = in_sparse_form(detector, heads, {"score_threshold": 0.9, "class_thresholds": {1: 0.8}})
    assert [head["gated_at"] for head in sparse] == [0.8, 0.8]
    assert sum(head["indices"]["shape"][0] for head in sparse) == sum(
        (head[:, 4::8] >= np.log(4)).sum() for head in heads
    )


@pytest.mark.parametrize(
    ("change", "kind", "field", "words"),
    [
        ({"indices": [1, 4, 4]}, BadArgumentError, ".indices", "indices[2] repeats 4"),
        ({"indices": [4, 1, 5]}, BadArgumentError, ".indices", "indices[1] follows 4 with 1, but indices must ascend"),
        ({"indices": [-1, 4, 5]}, BadArgumentError, ".indices", "indices[0] is -1, which is out of range"),
        (
            {"indices": [1, 4, 24]},
            BadArgumentError,
            ".indices",
            "indices[2] is 24, which is out of range: the head has 24",
        ),
        ({"indices": [1, 4, 4.5]}, BadArgumentError, ".indices", "4.5, which does not fit"),
        ({"indices": np.float32([1, 4, 5])}, BadArgumentError, ".indices", "must be integers"),
        ({"indices": [[1, 4, 5]]}, BadShapeError, ".indices", "must be [G]"),
        ({"indices": [1, 4]}, BadShapeError, ".values", "[3, 8], but indices and the detector imply [2, 8]"),
        ({"values": np.ones((3, 16))}, BadShapeError, ".values", "imply [3, 8]"),
        ({"values": np.ones((3, 8), "i1")}, BadArgumentError, "", "means nothing without its scale"),
        ({"shape": [2, 16, 2, 4]}, BadShapeError, "", "has shape [2, 16, 2, 4], but input_size"),
        ({"shape": []}, BadShapeError, "", "has shape []"),
        ({"shape": [2**30, 16, 2, 3]}, OverLimitError, "", "over the limit"),
        ({"gated_at": 0.3}, BadArgumentError, ".gated_at", "gated at 0.3, so it lacks rows that the threshold 0.25"),
        ({"gated_at": None}, BadArgumentError, ".gated_at", "must be a number"),
    ],
)
def test_bad_sparse_heads(change, kind, field, words):
    heads = yolo_heads()
    with pytest.raises(kind, match=re.escape(words)) as caught:
        Detector(**YOLO).detect([by_hand(heads[0], [1, 4, 5]) | change, heads[1]])
    assert caught.value.field == f"heads[0]{field}"


def test_a_class_threshold_under_the_gate_is_refused_unless_its_class_is_unwanted():
    heads = [by_hand(head, [1]) for head in yolo_heads()]
    detector = Detector(**YOLO)
    with pytest.raises(BadArgumentError, match=r"the threshold 0\.1 needs"):
        detector.detect(heads, class_thresholds={2: 0.1})
    assert len(detector.detect(heads, class_thresholds={2: 0.1}, classes=[0])) == 2


def test_ssd_heads_must_hold_the_same_rows():
    def sparse(head, row):
        return {"shape": head.shape, "indices": [row], "values": head[:1, row], "gated_at": 0}

    codes, scores = ssd_heads()
    for heads in ([sparse(codes, 1), sparse(scores, 2)], [codes, sparse(scores, 2)]):
        with pytest.raises(BadArgumentError, match="sparse with the same indices"):
            Detector(**SSD).detect(heads)


@pytest.mark.parametrize(("side", "classes"), [(2**15, 1), (32, 2**24)])
def test_a_few_bytes_cannot_claim_a_huge_head(side, classes):
    detector = Detector(family="yolox", input_size={"height": side, "width": side}, num_classes=classes, strides=[8])
    head = {"shape": [1, (side // 8) ** 2, 5 + classes], "indices": [], "values": [], "gated_at": 0}
    with pytest.raises(OverLimitError, match="Sparse heads are limited"):
        detector.detect([head])


def test_only_detect_takes_them():
    with pytest.raises(BadArgumentError, match=r"heads\[0\] is sparse, which only the heads of detect"):
        ops.inspect([by_hand(yolo_heads()[0], [1])])
