"""The CUDA back end. These modules launch the kernels in `csrc/cuda`."""
