"""These tests use the fixtures that start a server or run a command."""

from tests.support.servers import *  # noqa: F403
