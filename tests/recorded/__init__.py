"""Answers recorded from PaddlePaddle 3.3.1, MXNet 1.9.1 and torchvision 0.28."""

from functools import partial

from tests.recorded.cases import load

from_paddle, from_mxnet, from_torchvision = (partial(load, name) for name in ("paddle", "mxnet", "torchvision"))
