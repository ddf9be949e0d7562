"""What uvicorn listens with, checked first, so that a fault is one plain line."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwright.core.errors import BadArgumentError, naming_source


def check_certificate(certificate: Path | None, key: Path | None) -> None:
    if key and not certificate:
        raise BadArgumentError("--ssl-keyfile needs --ssl-certfile.", "ssl_certfile")
    if certificate:
        with naming_source(
            f"--ssl-certfile {certificate}" + f" with --ssl-keyfile {key}" * bool(key), field="ssl_certfile"
        ):
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
            except ssl.SSLError:
                raise BadArgumentError("TLS needs a certificate and its own key, in PEM, with no password.") from None


def url_of(listener: socket.socket, *, secure: bool = False) -> str:
    if isinstance(address := listener.getsockname(), str):
        return f"unix://{address}"
    host, port = address[:2]
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}"


def tcp_listener(host: str, port: int) -> socket.socket:
    with naming_source(f"--host {host} --port {port}", field="port"):
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


@contextmanager
def unix_listener(path: Path) -> Iterator[socket.socket]:
    """By itself, uvicorn steals a live server's socket, and with workers trips on a dead one's.

    Any user who can reach the path may connect, as with a port, so its folder's permissions are the guard.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        with naming_source(f"--uds {path}", field="uds"):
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
