"""`boxwright eval`."""
