"""Listen on a Unix socket. By itself, uvicorn steals a live server's, and with workers trips on a dead one's."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwright.errors import BadArgumentError
from boxwright.files import blaming


@contextmanager
def unix_listener(path: Path) -> Iterator[socket.socket]:
    """Any user who can reach the path may connect, as with a port, so its folder's permissions are the guard."""
    with socket.socket(socket.AF_UNIX) as listener:
        with blaming(f"--uds {path}", field="uds"):
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    try:
                        probe.connect(str(path))
                    except ConnectionRefusedError:
                        path.unlink()
                    else:
                        raise BadArgumentError("another server is listening there.", "uds")
            listener.bind(str(path))
            path.chmod(0o666)
        try:
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)
