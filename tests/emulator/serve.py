"""`make serve-emulated`: the real server, with the CUDA back end on the emulator."""

import sys

from boxwright import backends
from boxwright_service import Settings, serve
from tests.emulator.device import EmulatedDevice
from tests.emulator.modules import what_is_missing

backends.CupyDevice = EmulatedDevice  # on import, so that it holds in spawned workers too

if __name__ == "__main__":
    missing = what_is_missing()
    if missing:
        sys.exit(missing)
    serve(Settings(backend="cuda", max_cpu_seconds=600))  # the kernels' work is the processor's here
