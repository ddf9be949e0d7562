"""Timings: beside PaddlePaddle and MXNet with `make bench`, and beside PyTorch with `make gpu-check`."""
