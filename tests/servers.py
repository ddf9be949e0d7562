"""Run a server command in a process of its own."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from boxwright_client import Client, ConnectionFailedError

BOXWRIGHT = [sys.executable, "-m", "boxwright_cli"]


class Server(NamedTuple):
    url: str
    info: dict
    log: Path


@contextmanager
def serving(command, **environment):
    """Start `command` on a free loopback port, wait until it answers, and stop it afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, environment = f"http://127.0.0.1:{port}", os.environ | environment | {"BOXWRIGHT_PORT": str(port)}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        Client(url, retries=20, trust_env=False) as client,
    ):
        try:
            yield Server(url, client.info(), Path(log.name))
        except ConnectionFailedError as error:
            error.add_note(Path(log.name).read_text())
            raise
        finally:
            process.terminate()
