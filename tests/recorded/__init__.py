"""Answers recorded from PaddlePaddle 3.3.1."""

import json
from pathlib import Path

import numpy as np


def from_paddle(operator):
    """Each case's arguments, and Paddle's outputs."""
    with np.load(Path(__file__).with_name("paddle.npz")) as file:
        return [
            (
                case["arguments"] | {name: file[f"{at}.in.{name}"] for name in case["in"]},
                {name: file[f"{at}.out.{name}"] for name in case["out"]},
            )
            for at, case in enumerate(json.loads(file["index"].item()))
            if case["operator"] == operator
        ]
