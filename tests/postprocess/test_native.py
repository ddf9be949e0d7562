"""What only the native core has: its own exp, the SDK's score filter, and threads that run at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from boxwright import Detector, backends, ops
from boxwright.postprocess import native
from boxwright.postprocess.numpy import decoder
from boxwright.postprocess.plan import plan_detect
from boxwright.specs.options import parse_options
from tests.support.family_samples import FAMILIES
from tests.support.samples import LEVEL, YOLO, assert_same_detections, yolo_heads
from tests.support.sparse_samples import random_case

pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")]


def test_it_is_the_default_and_numpy_still_means_numpy():
    assert [backends.open_backend(name).name for name in (None, "native", "numpy")] == ["native", "native", "numpy"]


def test_its_sigmoid_is_right_to_a_few_bits_over_the_whole_range():
    logits = np.concatenate([np.linspace(-87, 20, 100_001), [-np.inf, -1e30, -200, 200, 1e30, np.inf]], dtype="f4")
    x = np.zeros((1, 5 + len(logits), 1, 1), "f4")
    x[0, 4, 0, 0] = np.inf
    x[0, 5:, 0, 0] = logits
    scores = ops.yolo_box(x, [[9, 9]], [1, 1], len(logits), 0.5, 32, backend="native").scores[0, 0]
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits.astype("f8"))), rtol=2**-22, atol=1e-45)


@pytest.mark.parametrize("family", FAMILIES)
def test_its_filter_passes_and_copies_the_rows_that_numpys_does(family):
    passed = left = 0
    for seed in range(40):
        detector, heads, options = random_case(np.random.default_rng(seed), family)
        plan, arrays = plan_detect(detector.spec, heads, parse_options(options, "options"))
        got = [rows.tolist() for rows in native.filter_rows(plan, arrays)]
        assert got == [rows.tolist() for rows in decoder.filter_rows(plan, arrays)], f"seed {seed}"
        numbers = [np.int32(got[level]) for level in plan.layout.level_of_head]
        np.testing.assert_equal(native.copy_rows(plan, arrays, numbers), decoder.copy_rows(plan, arrays, numbers))
        passed += sum(map(len, got))
        left += len(arrays[0]) * sum(plan.count_rows(arrays)) - sum(map(len, got))
    assert min(passed, left) > 100, "the cases would prove little"


def test_threads_that_share_a_detector_each_get_their_own_answer():
    detector = Detector(**YOLO)
    frames = [yolo_heads(seed=seed) for seed in range(8)]
    wanted = [Detector(**YOLO).detect(heads) for heads in frames]
    with ThreadPoolExecutor(4) as pool:
        for got, expected in zip(pool.map(detector.detect, frames * 200), wanted * 200, strict=True):
            assert_same_detections(got, expected)


@pytest.mark.parametrize("name", ["select", "filter_rows", "yolo_box", "box_coder"])
def test_other_threads_run_while_it_computes(name, monkeypatch):
    """Python is told never to switch threads, so the other one can run only if the core lets go of the lock."""
    detector = Detector(**YOLO)
    heads = yolo_heads(batch=200)
    call = {
        "select": partial(detector.detect, heads),
        "filter_rows": partial(native.filter_rows, *plan_detect(detector.spec, heads, parse_options({}, "options"))),
        "yolo_box": partial(ops.yolo_box, heads[0], np.ones((200, 2), "i4"), **LEVEL),
        "box_coder": partial(ops.box_coder, np.float32([[0, 0, 1, 1]] * 99), np.float32([[0, 0, 2, 2]] * 99)),
    }[name]
    core = native.CORES[np.float32]
    is_wanted = threading.Event()
    has_run = threading.Event()
    ran_meanwhile = []

    compute = getattr(core, name)

    def watched(*arguments):
        is_wanted.set()
        for _ in range(10_000):
            result = compute(*arguments)
            if has_run.is_set():
                break
        ran_meanwhile.append(has_run.is_set())
        return result

    monkeypatch.setattr(core, name, watched)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other = threading.Thread(target=lambda: is_wanted.wait(60) and has_run.set())
        (other).start()
        call()
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert ran_meanwhile == [True]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spread", [1, 10, 60])
def test_skipping_sigmoids_loses_no_score_that_is_exactly_on_the_threshold(dtype, spread):
    """The scores run from 1 down through the denormals."""
    detector = Detector(**YOLO)
    heads = [spread * head.astype(dtype) for head in yolo_heads(1)]
    for head in heads:
        head.reshape(2, 8, -1)[:, :4] = 0
    detect = partial(detector.detect, heads, multi_label=True, nms="none", clip=False)
    scores = detect(score_threshold=0)[0].scores
    assert len(scores) == 180
    for threshold in scores.tolist():
        assert detect(score_threshold=threshold)[0].scores.tolist() == scores[scores >= threshold].tolist()
