"""Boxwright's HTTP server.

A request comes in through `asgi`, takes a permit from `admission`, and is parsed, run and written by `engine`.
"""

import sys

from boxwright import BoxwrightError

if sys.version_info < (3, 11):
    raise BoxwrightError("The server needs Python 3.11 or later, as its uvicorn does. The rest of Boxwright does not.")

from boxwright_service.app import create_app
from boxwright_service.server import running, serve
from boxwright_service.settings import Settings

__all__ = ["Settings", "create_app", "running", "serve"]
