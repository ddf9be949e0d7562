"""Timings: beside PaddlePaddle with `make bench`, and beside PyTorch with `make gpu-check`."""
