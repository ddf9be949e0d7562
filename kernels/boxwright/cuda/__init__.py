"""The CUDA back end. Each `.cu` file lies beside the module that launches it."""
