"""`boxwright serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from boxwright.startup import BackendName


def serve(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="The port to listen on.", show_default="8000")] = None,
    uds: Annotated[Path | None, Option(help="A Unix socket to listen on, in place of the port.")] = None,
    backend: Annotated[BackendName | None, Option(help="auto prefers a usable GPU.", show_default="auto")] = None,
    workers: Annotated[int | None, Option(help="Server processes.", show_default="1")] = None,
    detectors: Annotated[Path | None, Option(help="A TOML or JSON table of specs by name.")] = None,
    max_body_bytes: Annotated[int | None, Option(help="The largest request.", show_default="256 MiB")] = None,
    max_answer_values: Annotated[int | None, Option(help="The largest answer.", show_default="2^25")] = None,
    max_batch: Annotated[int | None, Option(help="The most images in a request.", show_default="4096")] = None,
    max_device_bytes: Annotated[int | None, Option(help="GPU memory for each worker.", show_default="2 GiB")] = None,
    max_box_pairs: Annotated[int | None, Option(help="The most work for a loss.", show_default="2^30")] = None,
) -> None:
    """Start the server. Each flag is also an environment variable, such as BOXWRIGHT_PORT."""
    flags = dict(locals())
    import boxwright_service  # slow to import, and most commands do not need it

    boxwright_service.serve(boxwright_service.Settings.from_flags(**flags))
