"""Boxwright's HTTP server."""

from boxwright_service.app import create_app
from boxwright_service.server import running, serve
from boxwright_service.settings import Settings

__all__ = ["Settings", "create_app", "running", "serve"]
