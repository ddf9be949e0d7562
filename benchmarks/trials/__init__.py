"""Trials of the server under overload, bad input and faults. Each is bounded, on loopback, and needs Linux."""
