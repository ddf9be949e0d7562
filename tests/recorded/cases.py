"""Store a framework's answers, and load them. Python 3.9 must be able to run this, for MXNet.

The inputs are stored beside the answers, so a file does not depend on NumPy's random stream.
"""

import json
from pathlib import Path

import numpy as np


def save(framework, cases):
    """Each case is an operator's name, its tensors, its other arguments, and the framework's outputs."""
    arrays, index = {}, []
    for at, (operator, tensors, arguments, answer) in enumerate(cases):
        index.append({"operator": operator, "arguments": arguments, "in": list(tensors), "out": list(answer)})
        arrays |= {f"{at}.in.{name}": value for name, value in tensors.items()}
        arrays |= {f"{at}.out.{name}": value for name, value in answer.items()}
    np.savez_compressed(Path(__file__).with_name(f"{framework}.npz"), index=json.dumps(index), **arrays)


def load(framework, operator):
    """Each case's arguments, and the framework's outputs."""
    with np.load(Path(__file__).with_name(f"{framework}.npz")) as file:
        return [
            (
                case["arguments"] | {name: file[f"{at}.in.{name}"] for name in case["in"]},
                {name: file[f"{at}.out.{name}"] for name in case["out"]},
            )
            for at, case in enumerate(json.loads(file["index"].item()))
            if case["operator"] == operator
        ]


def boxes(random, count):
    corner = random.uniform(0, 0.7, (count, 2))
    return np.hstack([corner, corner + random.uniform(0.05, 0.3, (count, 2))])
