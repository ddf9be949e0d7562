"""`make serve-emulated`: the real server, with the CUDA back end on the emulator."""

import sys

import uvicorn

from boxwright.backend import cuda_backend
from boxwright.selftest import proven
from boxwright_service import Settings, create_app
from tests.emulator.device import EmulatedDevice
from tests.emulator.modules import what_is_missing

if __name__ == "__main__":
    if missing := what_is_missing():
        sys.exit(missing)
    settings = Settings()
    uvicorn.run(
        create_app(settings, proven(cuda_backend(EmulatedDevice(max_bytes=settings.max_device_bytes)))),
        host=settings.host,
        port=settings.port,
    )
