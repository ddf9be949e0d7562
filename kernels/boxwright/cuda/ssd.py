"""Describe SSD heads to ssd.cu."""

from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Real
from boxwright.cuda.device import Argument, Device
from boxwright.cuda.gating import Rows
from boxwright.families.heads import Head
from boxwright.families.spec import LARGEST_SIZE_LOGIT
from boxwright.families.ssd import Ssd

_ACTIVATIONS = ("softmax", "sigmoid", "none")  # as in `enum Activation`


def upload(device: Device, spec: Ssd, heads: list[Head], real: Real) -> Iterator[Rows]:
    codes, classes = heads
    background = -1 if spec.background_class is None else spec.background_class
    activation = _ACTIVATIONS.index(spec.score_activation)
    layout = (spec.num_classes, spec.num_rows, classes.channels_last, background, activation)
    constants: tuple[Argument, ...] = (
        *(device.upload(array, real) for array in (codes.tensor, spec.prior_table, np.array(spec.variances))),
        *map(np.int32, (codes.channels_last, spec.box_order == "yxhw")),
        real(LARGEST_SIZE_LOGIT),
    )
    yield Rows((device.upload(classes.tensor, real), *map(np.int32, layout)), constants, 0, spec.num_rows)
