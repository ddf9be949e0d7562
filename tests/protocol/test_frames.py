import base64
import json
import struct

import numpy as np
import pytest

from boxwright import BadArgumentError, BadBodyError, BadShapeError, OverLimitError
from boxwright.core.tensor_forms import parse_tensor
from boxwright.protocol.frames import pack_frame, unpack_frame

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64"]


def frame(header, payload=b""):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return b"BXW1" + struct.pack("<I", len(header)) + header + payload


@pytest.mark.parametrize("shape", [(5, 2, 7), (0, 4), ()])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_form_gives_the_same_array(dtype, shape):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    described = {"dtype": dtype, "shape": list(shape)}
    forms = [
        described | {"data": array.ravel().tolist()},
        described | {"data": base64.b64encode(array.tobytes()).decode()},
        described | {"data": base64.encodebytes(array.tobytes()).decode()},  # wrapped lines
        unpack_frame(pack_frame({"odd": np.zeros(3, "i1"), "x": array.T.copy().T}))["x"],
    ]
    for form in forms:
        np.testing.assert_array_equal(parse_tensor(form, "x"), array, strict=True)


def test_nested_lists_are_float32_unless_the_argument_is_whole():
    np.testing.assert_array_equal(parse_tensor([[1, 0.1]], "x"), np.array([[1, 0.1]], "f4"), strict=True)
    np.testing.assert_array_equal(parse_tensor([[1, 2.0]], "x", "int64"), np.array([[1, 2]], "i8"), strict=True)


def test_a_list_of_arrays_is_stacked_in_their_own_type():
    np.testing.assert_array_equal(parse_tensor([np.ones(2), np.zeros(2)], "x"), [[1.0, 1], [0, 0]], strict=True)


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        ([[1, 2], [3]], BadShapeError, "ragged"),
        ([[1, 2], 3], BadShapeError, "ragged"),
        ([[1, 2], "ab"], BadShapeError, "ragged"),
        ([np.ones(2), np.ones(3)], BadShapeError, "ragged"),
        ([1, [2]], BadArgumentError, "holds a list of 1 where a number belongs"),
        ([1, "2"], BadArgumentError, "holds '2'"),
        ([1, True], BadArgumentError, "holds True"),
        ([1, None], BadArgumentError, "holds None"),
        ([1e300], BadArgumentError, "does not fit float32"),
        ([10**400], BadArgumentError, "does not fit float32"),
        ([[[[[[[[[1]]]]]]]]], BadShapeError, "more than 8 axes"),
        ("text", BadArgumentError, "must be a tensor"),
        (np.array(["a"]), BadArgumentError, "has dtype str"),
        ({"dtype": "complex64", "shape": [], "data": ""}, BadArgumentError, "x.dtype must be"),
        ({"dtype": "int8", "shape": [1], "data": [200]}, BadArgumentError, "200, which does not fit int8"),
        ({"dtype": "int32", "shape": [1], "data": [1.5]}, BadArgumentError, "1.5, which does not fit int32"),
        ({"dtype": "int8", "shape": [-1], "data": []}, BadArgumentError, "x.shape[0]"),
        ({"dtype": "int8", "shape": [2, 2], "data": [1]}, BadShapeError, "takes 4 values, but its data is a list of 1"),
        ({"dtype": "int16", "shape": [2], "data": "AAAA"}, BadShapeError, "takes 4 bytes as int16, but its data has 3"),
        ({"dtype": "int8", "shape": [3], "data": "AA@AA"}, BadArgumentError, "not base64"),
        ({"dtype": "int8", "shape": [3], "data": 7}, BadArgumentError, "flat list or base64"),
        ({"dtype": "int8", "shape": [10**9, 0, 10**9], "data": ""}, OverLimitError, "limit"),
    ],
)
def test_bad_tensors(value, kind, words):
    with pytest.raises(kind) as caught:
        parse_tensor(value, "x")
    assert words in str(caught.value)


def test_a_frame_is_laid_out_as_documented():
    header = b'{"x":{"dtype":"int16","shape":[2],"data":{"start":0,"length":4}}}'.ljust(72)
    assert pack_frame({"x": np.array([1, 258], ">i2")}) == frame(header, b"\1\0\2\1\0\0\0\0")


def test_padding_is_optional():
    tensor = {"dtype": "float32", "shape": [1], "data": {"start": 1, "length": 4}}
    assert parse_tensor(unpack_frame(frame(tensor, b"-" + struct.pack("<f", 1.5))), "x").tolist() == [1.5]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "must start with BXW1"),
        (b'{"x": [1, 2, 3]}', "must start with BXW1"),
        (frame({"x": 1})[:-1], "cut short"),
        (frame(b"{"), "not JSON"),
        (frame(b"\xff"), "not JSON"),
        (frame({"start": 0, "length": 5}, b"1234"), "within the frame's 4 bytes"),
        (frame({"start": -1, "length": 1}, b"1234"), "within"),
        (frame({"start": "0", "length": 1}, b"1234"), "within"),
    ],
    ids=lambda value: value[:16],
)
def test_bad_frames(body, words):
    with pytest.raises(BadBodyError, match=words):
        unpack_frame(body)
