"""Answers recorded from PaddlePaddle 3.3.1 and MXNet 1.9.1."""

from functools import partial

from tests.recorded.cases import load

from_paddle, from_mxnet = partial(load, "paddle"), partial(load, "mxnet")
