"""MXNet's MultiBoxTarget, run by Python 3.9 in a process of its own. It runs once for each line that it reads.

The arguments are an .npz of inputs, and the path for an .npz of outputs, which is written before the first answer.
"""

import sys

import mxnet
import numpy as np


def main() -> None:
    tensors = {name: mxnet.nd.array(value) for name, value in np.load(sys.argv[1]).items()}
    for number, _ in enumerate(sys.stdin):
        outputs = mxnet.nd.contrib.MultiBoxTarget(**tensors, negative_mining_ratio=3)
        mxnet.nd.waitall()
        if number == 0:
            np.savez(sys.argv[2], *(output.asnumpy() for output in outputs))
        print(flush=True)


if __name__ == "__main__":
    main()
