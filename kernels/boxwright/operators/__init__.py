"""The operators: each one's checked arguments and its response, beside its definition in NumPy."""
