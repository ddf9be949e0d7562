"""Runs the real .cu files, through their real launchers, on a machine with no GPU."""
