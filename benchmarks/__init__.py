"""Timings, beside PaddlePaddle. Run them with `make bench`."""
