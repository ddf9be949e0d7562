"""Tensors that are on the GPU already."""

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, backends, ops
from boxwright.postprocess.backend import cuda_backend
from tests.emulator.device import EmulatedDevice
from tests.support.samples import LEVEL, SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads

pytestmark = pytest.mark.usefixtures("forget_opened_backends")
DETECTOR = Detector(**YOLO)
VIEWS = {
    "channels last": lambda head: np.moveaxis(head, 1, -1).copy(),
    "permuted": lambda head: np.moveaxis(head, 1, -1),
    "with gaps": lambda head: head.repeat(2, axis=3)[..., 1::2],
    "backwards": lambda head: head[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "broadcast": lambda head: np.broadcast_to(head[:1], head.shape),
}


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_as_they_lie(cuda, put, view, dtype):
    heads = [VIEWS[view](head.astype(dtype)) for head in yolo_heads()]
    wanted = DETECTOR.detect([head.astype("f4", "C") for head in heads], backend=cuda)
    assert_same_detections(DETECTOR.detect([put(head) for head in heads], backend=cuda), wanted)
    assert_same_detections(DETECTOR.detect(heads, backend=cuda), wanted)


def test_some_heads_may_be_on_the_host(cuda, put):
    first, second = yolo_heads()
    wanted = DETECTOR.detect([first, second], backend=cuda)
    assert_same_detections(DETECTOR.detect([first, put(second)], backend=cuda), wanted)


@pytest.mark.parametrize("view", ["with gaps", "channels last"])
def test_they_have_the_same_losses(cuda, put, view):
    truth = [{"boxes": [[10, 12, 40, 55]], "class_ids": [2]}] * 2
    for detector, heads in ((DETECTOR, list(map(VIEWS[view], yolo_heads()))), (Detector(**SSD), ssd_heads())):
        got = detector.evaluate(list(map(put, heads)), truth=truth, backend=cuda)
        wanted = detector.evaluate(heads, truth=truth)
        assert [result.loss for result in got] == pytest.approx([result.loss for result in wanted], rel=1e-5)


def test_an_empty_batch(cuda, put):
    assert DETECTOR.detect([put(head) for head in yolo_heads(0)], backend=cuda) == []


def test_they_are_checked_as_arrays_are(cuda, put):
    first, second = yolo_heads()
    with pytest.raises(BadShapeError, match=r"heads\[1\] has shape \[2, 15, 4, 6\]"):
        DETECTOR.detect([put(first), put(second[:, 1:])], backend=cuda)
    with pytest.raises(BadArgumentError, match=r"heads\[0\] has dtype bool"):
        DETECTOR.detect([put(first > 0), put(second)], backend=cuda)
    with pytest.raises(BadArgumentError, match="img_size"):
        ops.yolo_box(put(first), put(np.array([[64, 96], [0, 96]])), **LEVEL, backend=cuda)


def test_the_cpu_does_not_fetch_them_behind_the_callers_back(put, cpu):
    with pytest.raises(BadArgumentError, match=r"heads\[0\] is on a GPU.*\.cpu\(\)"):
        DETECTOR.detect([put(head) for head in yolo_heads()], backend=cpu.name)


@pytest.mark.emulated
@pytest.mark.parametrize("choice", [None, "auto", "cuda"])
def test_they_choose_their_own_gpu(monkeypatch, choice):
    devices = [EmulatedDevice(0), EmulatedDevice(1)]
    monkeypatch.setattr(backends, "CupyDevice", lambda ordinal, _: devices[ordinal])
    got = DETECTOR.detect([devices[1].put(head) for head in yolo_heads()], backend=choice)
    assert_same_detections(got, DETECTOR.detect(yolo_heads(), backend=cuda_backend(EmulatedDevice())))
    assert not devices[0].traffic


@pytest.mark.parametrize("kind", [BufferError, NotImplementedError])
def test_a_frameworks_refusal_to_share_is_passed_on_by_name(kind):
    class Refusing(EmulatedDevice):
        def borrow(self, tensor):
            raise kind("use tensor.detach()")

    device = Refusing()
    (first, second) = yolo_heads()
    with pytest.raises(BadArgumentError, match=r"heads\[1\] cannot be shared through DLPack: use tensor.detach"):
        DETECTOR.detect([first, device.put(second)], backend=cuda_backend(device))


def test_two_gpus_in_one_call_are_refused():
    devices = [EmulatedDevice(0), EmulatedDevice(1)]
    heads = [device.put(head) for device, head in zip(devices, yolo_heads(), strict=True)]
    with pytest.raises(BadArgumentError, match=r"heads\[1\] is on GPU 1, but this call runs on GPU 0"):
        DETECTOR.detect(heads, backend=cuda_backend(devices[0]))
