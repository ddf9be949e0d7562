"""A struct that Python fills or reads must be laid out as the kernels have it. A launch checks only its size."""

import numpy as np
import pytest

from boxwright.cuda import anchored, end_to_end, flat, multibox, nms, ssd, yolo_loss, yolov8
from boxwright.cuda.kernel import compile_options, source
from boxwright.cuda.records import Fault, Job, records
from boxwright.cuda.views import View
from tests.emulator.modules import gxx

pytestmark = [pytest.mark.emulated, pytest.mark.parametrize("real", [np.float32, np.float64])]


def assert_in_cpp(file, real, claims):
    lines = [source(file), "#include <cstddef>", *(f"static_assert({claim});" for claim in claims)]
    gxx("\n".join(lines), compile_options(real), "-fsyntax-only")


def layout(name, dtype):
    yield f"sizeof({name}) == {dtype.itemsize}"
    for field, (kind, offset) in dtype.fields.items():
        if field != "padding":
            yield f"offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) == {kind.itemsize}"
            if not kind.shape and not kind.names:
                yield f"std::is_floating_point_v<decltype({name}::{field})> == {int(kind.kind == 'f')}"


@pytest.mark.parametrize(
    ("file", "structs"),
    [
        ("anchored.cu", [Job, View, anchored.Level, anchored.Model]),
        ("yolov8.cu", [yolov8.Level, yolov8.Model]),
        ("flat.cu", [flat.Model]),
        ("end_to_end.cu", [end_to_end.Model]),
        ("ssd.cu", [ssd.Model]),
        ("nms.cu", [nms.Model]),
        ("yolo_loss.cu", [yolo_loss.Problem]),
        ("multibox.cu", [multibox.Problem]),
    ],
)
def test_arguments(real, file, structs):
    assert_in_cpp(file, real, [claim for struct in structs for claim in layout(struct.__name__, np.dtype(struct))])


def test_buffers(real):
    claims = [claim for name, dtype in records(np.dtype(real))._asdict().items() for claim in layout(name, dtype)]
    assert_in_cpp("selection.cu", real, [*claims, *(f"{fault.name} == {fault.value}" for fault in Fault)])
