"""Streams, pinned buffers and memory, across calls and threads."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from boxwright import BackendError, Detector, GpuMemoryError, NotFiniteError, OverLimitError, ops
from boxwright.devices import stream
from boxwright.devices.cupy_device import out_of_memory
from boxwright.postprocess.backend import cuda_backend
from tests.emulator.device import EmulatedDevice
from tests.support.samples import SSD, YOLO, assert_same_detections, ssd_heads, yolo_heads


def test_threads_get_their_own_answers(cuda):
    detector = Detector(**SSD)  # new, so that the threads also race to upload its priors

    def detect(seed):
        return detector.detect(ssd_heads(1 + seed % 3, seed), backend=cuda)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(detect, range(40)))
    for seed, got in enumerate(together):
        assert_same_detections(got, detect(seed))


@pytest.mark.emulated
def test_threads_that_compute_at_once_have_a_stream_each_and_later_threads_reuse_them():
    all_started = threading.Barrier(3, timeout=60)
    streams = set()

    class Meeting(EmulatedDevice):
        def zero(self, raw, *rest):
            streams.add(raw)
            all_started.wait()
            super().zero(raw, *rest)

    device = Meeting()
    backend = cuda_backend(device)
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: Detector(**YOLO).detect(yolo_heads(), backend=backend), range(3)))
    assert len(streams) == 3
    assert device.traffic["pinned"] == 3 * stream.PINNED_BYTES


def test_results_outlive_the_pinned_buffer_that_they_came_through(cuda):
    first = Detector(**YOLO).detect(yolo_heads(), backend=cuda)
    boxes = first[0].boxes.copy()
    Detector(**YOLO).detect(yolo_heads(seed=1), backend=cuda)
    np.testing.assert_array_equal(first[0].boxes, boxes)


@pytest.mark.parametrize("pinned_bytes", [64, 1024])
def test_what_does_not_fit_the_pinned_buffer_goes_around_it(cuda, monkeypatch, pinned_bytes):
    wanted = Detector(**YOLO).detect(yolo_heads(), backend=cuda)
    monkeypatch.setattr(stream, "PINNED_BYTES", pinned_bytes)
    assert_same_detections(Detector(**YOLO).detect(yolo_heads(), backend=cuda_backend(cuda.gpu.device)), wanted)


def test_running_out_of_memory_harms_no_later_call(cuda):
    detector = Detector(**YOLO)
    small = cuda_backend(type(cuda.gpu.device)(max_bytes=100_000))
    wanted = detector.detect(yolo_heads(), backend=cuda)
    errors = []
    for batch in (30, 50, 500):  # each fails at a different allocation
        with pytest.raises(GpuMemoryError, match="Send less at a time") as caught:
            detector.detect(yolo_heads(batch), backend=small)
        errors.append(caught)  # a traceback that is kept must not keep the memory
        small.gpu.check()
        assert_same_detections(detector.detect(yolo_heads(), backend=small), wanted)


class PooledDevice(EmulatedDevice):
    """As CuPy's pool does, it cuts buffers from its blocks, and frees only a block that is wholly unused."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.pool = []  # each block's size, and the buffers that are cut from it

    def allocate(self, size):
        block = next((held for held in self.pool if size + sum(len(cut.bytes) for cut in held[1]) <= held[0]), None)
        if block is None:
            self.empty_pool()
            if size + sum(held[0] for held in self.pool) > self.max_bytes:
                raise out_of_memory("the pool is full")
            block = (size, weakref.WeakSet())
            self.pool.append(block)
        memory = super().allocate(size)
        block[1].add(memory)
        return memory

    def empty_pool(self):
        self.pool = [block for block in self.pool if block[1]]


@pytest.mark.emulated
def test_a_batch_that_fits_is_not_refused_for_the_blocks_of_smaller_ones():
    detector = Detector(**YOLO)
    unlimited = cuda_backend(EmulatedDevice())
    wanted = detector.detect(yolo_heads(50), backend=unlimited)
    device = PooledDevice(max_bytes=int(1.1 * unlimited.gpu.device.traffic["allocated"]))
    backend = cuda_backend(device)
    device.allocate(device.max_bytes // 2)  # and it is free again, but the priors will be cut from it, and stay
    for batch in (1, 40):
        with suppress(GpuMemoryError):
            detector.detect(yolo_heads(batch), backend=backend)
    assert_same_detections(detector.detect(yolo_heads(50), backend=backend), wanted)


@pytest.mark.emulated
def test_only_a_living_detectors_constants_stay_on_the_device():
    device = EmulatedDevice()
    backend = cuda_backend(device)
    detector = Detector(**SSD)
    heads = ssd_heads()
    detector.detect(heads, backend=backend)
    heads[1][:] = np.nan
    with pytest.raises(NotFiniteError):
        detector.detect(heads, backend=backend)
    assert device.used_bytes == 7 * 6 * 4
    del detector
    gc.collect()
    assert device.used_bytes == 0


@pytest.mark.emulated
def test_a_lost_device_fails_every_call_and_the_check():
    device = EmulatedDevice()
    backend = cuda_backend(device)
    backend.gpu.check()
    device.lost = True
    with pytest.raises(BackendError, match="lost"):
        Detector(**YOLO).detect(yolo_heads(), backend=backend)
    with pytest.raises(BackendError, match="lost"):
        backend.gpu.check()


def test_more_scores_than_a_key_can_number_are_refused(cuda, put):
    boxes, scores = (put(np.broadcast_to(np.float32(0), (1, 2**16, last))) for last in (4, 2**15))
    with pytest.raises(OverLimitError, match="2,147,483,648 scores"):
        ops.nms(boxes, scores, backend=cuda)
