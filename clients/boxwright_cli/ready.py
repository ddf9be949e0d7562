"""The command `boxwright ready`, which asks a server on this machine whether it is ready."""

from pathlib import Path
from typing import Annotated

from typer import Option

from boxwright_client import Client


def ready(
    port: Annotated[int, Option(envvar="BOXWRIGHT_PORT", help="The server's port, on loopback.")] = 8000,
    uds: Annotated[Path | None, Option(envvar="BOXWRIGHT_UDS", help="Its Unix socket, in place of the port.")] = None,
    ssl_certfile: Annotated[
        Path | None, Option(envvar="BOXWRIGHT_SSL_CERTFILE", help="Its certificate, if it serves HTTPS.")
    ] = None,
) -> None:
    """Exit with status 0 if the server on this machine is ready. It is a container's health check."""
    scheme = "https" if ssl_certfile else "http"
    url = f"unix://{uds}" if uds else f"{scheme}://127.0.0.1:{port}"
    # The certificate is for another name than loopback's, and nothing secret is sent.
    with Client(url, retries=0, verify=False, trust_env=False) as client:
        print(client.readyz()["status"])
