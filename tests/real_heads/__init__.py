"""Checks on real models' outputs, which `make conformance` finds beside its cases."""
