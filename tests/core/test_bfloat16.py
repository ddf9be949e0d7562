"""bfloat16 tensors in every form give what the equal float32 values give. `ml_dtypes` is the reference."""

import base64

import numpy as np
import pytest

from boxwright import BadArgumentError, BadShapeError, Detector, NotFiniteError, Quantized
from boxwright.core.tensor_forms import parse_tensor
from boxwright.protocol.frames import pack_frame, unpack_frame
from tests.support.samples import YOLO, assert_same_detections, yolo_heads

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

DETECTOR = Detector(**YOLO)
HEADS = [head.astype(bfloat16) for head in yolo_heads()]
WIDE_HEADS = [head.astype(np.float32) for head in HEADS]
EVERY_VALUE = np.arange(2**16, dtype=np.uint16).view(bfloat16)


def described(array, data):
    return {"dtype": "bfloat16", "shape": list(array.shape), "data": data}


FORMS = {
    "array": lambda array: array,
    "strided": lambda array: np.asfortranarray(array.repeat(2, axis=0))[::2],
    "big-endian": lambda array: array.view(np.uint16).byteswap().view(array.dtype.newbyteorder(">")),
    "list of arrays": lambda array: list(array) if array.ndim > 1 else array,
    "base64": lambda array: described(array, base64.b64encode(array.tobytes()).decode()),
    "flat list": lambda array: described(array, array.astype(np.float32).ravel().tolist()),
    "binary frame": lambda array: unpack_frame(pack_frame(array)),
}


class TorchLike:
    """A bfloat16 tensor on a GPU that, like PyTorch's, can be shared only once `float` has widened it."""

    dtype = "torch.bfloat16"

    def __init__(self, wide):
        self._wide = wide
        self.__dlpack_device__ = wide.__dlpack_device__

    def float(self):
        return self._wide


@pytest.mark.parametrize("form", FORMS)
def test_every_value_is_read_exactly(form):
    parsed = parse_tensor(FORMS[form](EVERY_VALUE), "x")
    wanted = EVERY_VALUE.astype(np.float32)
    assert parsed.dtype == np.float32
    np.testing.assert_array_equal(parsed, wanted)
    np.testing.assert_array_equal(np.signbit(parsed[wanted == 0]), [False, True])


@pytest.mark.parametrize("form", FORMS)
def test_heads_give_the_results_of_float32(cpu, form):
    found = DETECTOR.detect(list(map(FORMS[form], HEADS)), backend=cpu)
    assert_same_detections(found, DETECTOR.detect(WIDE_HEADS, backend=cpu))
    assert len(found[0])


def test_heads_on_a_gpu_are_widened_there(cuda, put):
    found = DETECTOR.detect([TorchLike(put(head)) for head in WIDE_HEADS], backend=cuda)
    assert_same_detections(found, DETECTOR.detect(WIDE_HEADS, backend=cuda))


def test_a_binary_frame_carries_two_bytes_a_value():
    tensor = unpack_frame(pack_frame(HEADS[0]))
    assert (tensor["dtype"], bytes(tensor["data"])) == ("bfloat16", HEADS[0].tobytes())


def test_a_flat_list_is_rounded_to_the_nearest_value():
    bits = np.random.default_rng(0).integers(0, 0x7F7F0000, 20_000, np.uint32)
    ties = bits & np.uint32(0xFFFF0000) | np.uint32(0x8000)
    values = np.concatenate([bits, ties]).view(np.float32)
    values[::2] *= -1
    np.testing.assert_array_equal(
        parse_tensor(described(values, values.tolist()), "x"), values.astype(bfloat16).astype(np.float32)
    )
    just_over_a_tie = 1 + 2**-8 + 2**-40
    assert parse_tensor(described(np.zeros(1), [just_over_a_tie]), "x").tolist() == [1 + 2**-7]


def test_mistakes_are_rejected_by_name():
    with pytest.raises(BadArgumentError, match=r"x holds 3\.4e\+38, which does not fit bfloat16"):
        parse_tensor(described(np.zeros(1), [3.4e38]), "x")
    with pytest.raises(BadShapeError, match="4 bytes as bfloat16, but its data has 3"):
        parse_tensor(described(np.zeros(2), "AAAA"), "x")
    with pytest.raises(BadArgumentError, match="only integers take a scale"):
        parse_tensor(Quantized(HEADS[0], 0.5), "x")
    spoiled = HEADS[0].copy()
    spoiled[1, 4, 0, 1] = np.nan
    with pytest.raises(NotFiniteError, match=r"heads\[0\]\[1, 4, 0, 1\] is nan"):
        DETECTOR.detect([spoiled, HEADS[1]])
