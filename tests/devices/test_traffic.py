"""What a call asks of the device: launches, waits, and bytes each way. Only the emulator counts them."""

from unittest.mock import Mock

import numpy as np
import pytest

from boxwright import BadArgumentError, BoxwrightWarning, Detector, Quantized, SpecMismatchError, ops
from boxwright.postprocess import cuda as pipeline
from boxwright.postprocess.backend import cuda_backend
from tests.emulator.device import EmulatedDevice
from tests.support.family_samples import quantized
from tests.support.loss_samples import random_ssd_loss, random_yolo_loss
from tests.support.mismatches import MISMATCHES
from tests.support.samples import SSD, YOLO, ssd_heads, yolo_heads

pytestmark = pytest.mark.emulated
DETECTION_BYTES = 32


def summary_bytes(batch):
    """Each takes 20, and the detections start at a multiple of 16."""
    return 20 * batch + -20 * batch % 16


@pytest.fixture
def device():
    return EmulatedDevice()


@pytest.fixture
def traffic_of(device):
    """The second call's: the first also makes a stream, and uploads the spec's constants."""
    backend = cuda_backend(device)

    def count(operator, *arguments, **options):
        for _ in range(2):
            device.traffic.clear()
            operator(*arguments, **options, backend=backend)
        return device.traffic

    return count


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize(("spec", "make"), [(YOLO, yolo_heads), (SSD, ssd_heads)])
def test_heads_on_the_device_stay_there(device, traffic_of, spec, make, batch):
    traffic = traffic_of(Detector(**spec).detect, [device.put(head) for head in make(batch)], max_detections=5)
    assert (traffic["launches"], traffic["fills"], traffic["waits"], traffic["uploaded"]) == (3, 1, 1, 0)
    assert traffic["downloaded"] == summary_bytes(batch) + batch * 5 * DETECTION_BYTES
    assert traffic["streams"] == traffic["pinned"] == 0


def test_every_option_together_adds_one_launch_and_no_wait(traffic_of):
    options = {"multi_label": True, "class_thresholds": {1: 0.1}, "return_class_scores": True}
    traffic = traffic_of(Detector(**YOLO).detect, yolo_heads(), [{"height": 9, "width": 9}] * 2, options)
    assert (traffic["launches"], traffic["waits"]) == (4, 1)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_heads_are_uploaded_as_they_are(traffic_of, dtype):
    heads = [np.moveaxis(head.astype(dtype), 1, -1) for head in yolo_heads()]
    assert traffic_of(Detector(**YOLO).detect, heads)["uploaded"] == sum(head.nbytes for head in heads)


def test_integers_are_uploaded_as_they_are(traffic_of):
    heads = [Quantized(*quantized(head, "i1")) for head in yolo_heads()]
    assert traffic_of(Detector(**YOLO).detect, heads)["uploaded"] == sum(head.array.size for head in heads)


def test_matrix_nms_adds_one_launch_and_no_wait(traffic_of):
    traffic = traffic_of(Detector(**YOLO).detect, yolo_heads(), nms="matrix")
    assert (traffic["launches"], traffic["waits"]) == (4, 1)


def test_heads_on_the_device_are_checked_on_a_detectors_first_call_only(device):
    heads = [device.put(1 / (1 + np.exp(-head))) for head in yolo_heads()]
    detector = Detector(**YOLO, activated=False)
    backend = cuda_backend(device)
    with pytest.warns(BoxwrightWarning, match='"activated": true'):
        detector.detect(heads, backend=backend)
    device.traffic.clear()
    detector.detect(heads, backend=backend)
    assert device.traffic["waits"] == 1


@pytest.mark.parametrize("name", ["fractions", "a wide input"])
def test_heads_on_the_device_are_refused_every_time_even_after_a_warm_up(device, name):
    case = MISMATCHES[name]
    backend = cuda_backend(device)
    detector = Detector(**case.wrong)
    detector.detect([device.put(np.zeros((1, 8400, 5)))], backend=backend)
    for _ in range(2):
        with pytest.raises(SpecMismatchError, match="In the spec, set"):
            detector.detect(list(map(device.put, case.heads)), backend=backend)


def test_nms_selects_in_the_kernels(device, traffic_of):
    traffic = traffic_of(ops.nms, device.put(np.ones((1, 900, 4), "f4")), device.put(np.ones((1, 900, 2), "f4")))
    assert (traffic["launches"], traffic["waits"]) == (3, 1)
    assert traffic["downloaded"] == summary_bytes(1) + 300 * DETECTION_BYTES


def test_a_new_threshold_does_not_write_the_model_again(device, monkeypatch):
    write_model = Mock(wraps=pipeline.write_model)
    monkeypatch.setattr(pipeline, "write_model", write_model)
    detector = Detector(**YOLO | {"labels": ["unseen", "by other", "tests"]})
    backend = cuda_backend(device)
    counts = [len(detector.detect(yolo_heads(), score_threshold=value, backend=backend)[0]) for value in (0.1, 0.5)]
    assert counts[0] > counts[1]
    assert write_model.call_count == 1


def test_with_both_buffers_full_one_more_pass_is_enough(traffic_of, monkeypatch):
    monkeypatch.setattr(pipeline, "CANDIDATE_CAPACITY", 1)
    monkeypatch.setattr(pipeline, "DETECTION_CAPACITY", 1)
    heads = yolo_heads()
    traffic = traffic_of(Detector(**YOLO).detect, heads, multi_label=True, score_threshold=0)
    assert (traffic["launches"], traffic["waits"]) == (6, 2)
    assert traffic["uploaded"] == sum(head.nbytes for head in heads)


def test_a_second_pass_uploads_nothing_again(device, traffic_of, monkeypatch):
    monkeypatch.setattr(pipeline, "DETECTION_CAPACITY", 1)
    heads = [device.put(head) for head in yolo_heads()]
    images = [{"height": 9, "width": 9}] * 2
    traffic = traffic_of(Detector(**YOLO).detect, heads, images, class_thresholds={1: 0.1})
    assert (traffic["waits"], traffic["uploaded"]) == (2, 3 * 4 + 2 * 6 * 4)  # the thresholds, and two frames


def test_a_loss_sends_up_the_truth_and_brings_back_a_few_numbers(device, traffic_of):
    tensors, level = random_yolo_loss(np.random.default_rng(0), "f4")
    traffic = traffic_of(ops.yolo_loss, **tensors | {"x": device.put(tensors["x"])}, **level)
    assert (traffic["launches"], traffic["waits"], traffic["downloaded"]) == (2, 1, 2 * 4 * 4)
    assert traffic["uploaded"] < 64 * tensors["gt_label"].size
    tensors, settings = random_ssd_loss(np.random.default_rng(0), "f4")
    traffic = traffic_of(ops.ssd_loss, **tensors, **settings | {"negative_mining_ratio": 3})
    assert (traffic["launches"], traffic["waits"], traffic["downloaded"]) == (4, 1, 4 + 3 * 3 * 4)


def test_a_bad_label_is_refused_before_any_kernel_runs(device):
    tensors, level = random_yolo_loss(np.random.default_rng(0), "f4")
    tensors["gt_label"][1, 0] = 99
    with pytest.raises(BadArgumentError, match="image 1, row 0, has class 99"):
        ops.yolo_loss(
            **{name: device.put(value) for name, value in tensors.items()}, **level, backend=cuda_backend(device)
        )
    assert not device.traffic["launches"]


def test_the_benchmarks_idle_cupy_has_all_that_a_detect_asks_for():
    from benchmarks import cuda_host, workloads

    assert cuda_host.cuda_host_milliseconds(workloads.generated().small) > 0
