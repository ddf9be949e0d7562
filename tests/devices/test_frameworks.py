"""CuPy's and PyTorch's own tensors and streams. The emulator's `Tensor` stands in for them elsewhere."""

import pytest

from boxwright import BadArgumentError, Detector
from tests.support.samples import YOLO, assert_same_detections, yolo_heads

pytestmark = pytest.mark.gpu
DETECTOR = Detector(**YOLO)
DELAY = 10**8  # clock cycles: a reader on another stream would be long finished

SPIN = 'extern "C" __global__ void spin(long long cycles) { for (auto end = clock64() + cycles; clock64() < end;); }'


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return torch


@pytest.fixture
def wanted():
    return DETECTOR.detect(yolo_heads(), backend="cuda")


def test_cupy_arrays_are_read_after_the_work_on_their_stream(cupy, wanted):
    ready = [cupy.asarray(head) for head in yolo_heads()]
    heads = [cupy.zeros_like(head) for head in ready]
    DETECTOR.detect(heads)  # starts the back end, which would outlast the delay
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(SPIN, "spin")((1,), (1,), (DELAY,))
        for head, values in zip(heads, ready, strict=True):
            head[...] = values
        assert_same_detections(DETECTOR.detect(heads), wanted)


def test_pytorch_tensors_are_read_after_the_work_on_their_stream(torch, wanted):
    ready = [torch.from_numpy(head).cuda() for head in yolo_heads()]
    heads = [torch.zeros_like(head) for head in ready]
    DETECTOR.detect(heads)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        for head, values in zip(heads, ready, strict=True):
            head.copy_(values)
        assert_same_detections(DETECTOR.detect(heads), wanted)


def test_pytorchs_half_precision_in_its_channels_last_format(torch):
    heads = [head.astype("f2") for head in yolo_heads()]
    tensors = [torch.from_numpy(head).to("cuda", memory_format=torch.channels_last) for head in heads]
    assert_same_detections(DETECTOR.detect(tensors), DETECTOR.detect(heads, backend="cuda"))


def test_pytorchs_bfloat16(torch):
    heads = [torch.from_numpy(head).to("cuda", torch.bfloat16) for head in yolo_heads()]
    assert_same_detections(DETECTOR.detect(heads), DETECTOR.detect([head.float() for head in heads]))


def test_what_pytorch_cannot_share_is_refused_by_name(torch):
    first, second = (torch.from_numpy(head).cuda() for head in yolo_heads())
    with pytest.raises(BadArgumentError, match=r"heads\[1\].*detach"):
        DETECTOR.detect([first, second.requires_grad_()])
