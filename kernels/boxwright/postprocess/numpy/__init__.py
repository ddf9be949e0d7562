"""The NumPy back end, which is what a machine with no compiler runs."""
