"""What computes: the native core, and a GPU with its streams and kernels."""

from boxwright.devices.native_core import WHY_NO_CORE

__all__ = ["WHY_NO_CORE"]
