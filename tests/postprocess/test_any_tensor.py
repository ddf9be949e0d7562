"""Seeded property tests: every back end reads any dtype, strides and alignment where they lie."""

from functools import partial

import numpy as np
import pytest

from boxwright import Detector, Quantized, ops
from tests.conftest import putter
from tests.postprocess.test_against_numpy import assert_agree, outcome, tied_boxes, tied_detector
from tests.support.family_samples import FAMILIES, quantized
from tests.support.samples import LEVEL, assert_close, pick, random_options

pytestmark = pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")


def scrambled(random, array, *, may_be_unaligned):
    """The same values, with the axes in any order in memory, any of them backwards or with gaps."""
    order = random.permutation(array.ndim)
    steps = random.choice([1, 1, 1, -1, 2, -3], array.ndim)
    shape = (np.array(array.shape) * np.abs(steps))[order]
    skipped = int(may_be_unaligned and pick(random, 0, 1))
    memory = np.zeros(shape.prod() * array.itemsize + skipped, np.uint8)[skipped:].view(array.dtype)
    view = memory.reshape(shape).transpose(order.argsort())[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    view.flags.writeable = False
    return view


@pytest.fixture
def scramble(backend):
    def run(random, array):
        return putter(backend)(scrambled(random, array, may_be_unaligned=backend.gpu is None))

    return run


@pytest.mark.parametrize("seed", range(40))
def test_detect(backend, scramble, seed):
    random = np.random.default_rng(seed)
    detector, heads = tied_detector(random, FAMILIES[seed % len(FAMILIES)])
    plain = []
    sent = []
    for head in heads:  # each has a dtype of its own
        dtype = pick(random, "f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8")
        if "f" in dtype:
            head = head.astype(dtype)
            head.flat[random.integers(0, head.size, pick(random, 0, 0, 0, 1))] = pick(random, np.nan, -np.nan, -np.inf)
            plain.append(head), sent.append(scramble(random, head))
        else:
            integers, *rest = quantized(head.astype("f8"), "i2" if dtype in ("i4", "i8") else dtype)
            integers = integers.astype(dtype)
            plain.append(Quantized(integers, *rest)), sent.append(Quantized(scramble(random, integers), *rest))
    run = partial(detector.detect, options=random_options(random, detector.spec.num_classes))
    got = outcome(partial(run, sent, backend=backend))
    assert_agree(got, outcome(partial(run, plain, backend=backend)))
    assert_agree(got, outcome(partial(run, plain, backend="numpy")), 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_the_operators(backend, scramble, seed):
    random = np.random.default_rng(seed)
    boxes, scores = tied_boxes(random, 2, pick(random, 1, 67, 300), pick(random, 1, 9))
    options = random_options(random, scores.shape[2])
    got = ops.nms(scramble(random, boxes), scramble(random, scores), options, backend=backend)
    assert_agree(got, ops.nms(boxes, scores, options, backend="numpy"))

    x = random.normal(size=(2, 18, 5, 7)).astype(pick(random, "f2", "f4", "f8"))
    sizes = random.integers(9, 99, (2, 2))
    run = partial(ops.yolo_box, **LEVEL, iou_aware=True)
    got = run(scramble(random, x), scramble(random, sizes.astype(pick(random, "i2", "i8", "f4"))), backend=backend)
    for actual, wanted in zip(got, run(x, sizes, backend="numpy"), strict=True):
        assert_close(actual, wanted, rtol=1e-5, atol=1e-4)

    priors = (random.integers(0, 9, (131, 4)) + np.array([0, 0, 9, 9])).astype(pick(random, "i2", "f2", "f8"))
    axis = pick(random, 0, 1)
    variances = random.uniform(0.1, 0.3, pick(random, 4, (131, 4)))
    codes = random.normal(size=(131, 3, 4) if axis else (3, 131, 4)).astype(x.dtype)
    for target, code_type in ((priors[:3].astype(x.dtype), "encode"), (codes, "decode")):
        run = partial(ops.box_coder, code_type=f"{code_type}_center_size", axis=axis)
        got = run(*(scramble(random, tensor) for tensor in (priors, target, variances)), backend=backend)
        wanted = run(priors, target, variances, backend="numpy")
        assert_close(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("rows", [511, 512, 1301])
def test_the_gate_finds_a_lone_score_anywhere(cpu, dtype, channels_last, rows):
    """Each is the only one in its block of a plane, and in its row, and lies exactly on the threshold."""
    detector = Detector(family="yolov8_decoded", input_size={"height": 9, "width": 9}, num_classes=37)
    head = np.zeros((3, 41, rows), dtype)
    wanted = [(0, 0), (36, rows - 1), (17, 300)]
    head[:, 4:] = 31
    head[:, 2:4] = 5
    for image, (class_id, row) in enumerate(wanted):
        head[image, [0, 4 + class_id], row] = row % 100, 32
    head = head.transpose(0, 2, 1).copy() if channels_last else head
    head = head / np.array(64, dtype) if "f" in dtype else Quantized(head, 1 / 64)
    results = detector.detect([head], score_threshold=0.5, clip=False, backend=cpu)
    assert [(found.class_ids.item(), found.boxes[0, ::2].mean() * 64) for found in results] == [
        (class_id, row % 100) for class_id, row in wanted
    ]


def test_more_classes_than_a_tile_holds(cpu):
    scores = np.zeros((1, 3, 7001), "f4")
    scores[0, [0, 1, 2], [7000, 0, 4096]] = 0.5, 0.75, 0.25
    (found,) = ops.nms(np.zeros((1, 3, 4), "f4"), scores, return_class_scores=True, backend=cpu)
    assert found.class_ids.tolist() == [0, 7000, 4096]
    np.testing.assert_array_equal(found.class_scores, scores[0, [1, 0, 2]])
