"""The operators. A file has one's arguments and response, then its NumPy version, then its native and CUDA calls."""
