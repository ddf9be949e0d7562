"""What computes: the native core, and a GPU with its streams and kernels."""
