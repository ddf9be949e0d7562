"""`boxwright serve`, and `boxwright serve-ray`."""

import importlib.util
import os
import signal
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from boxwright import BoxwrightError
from boxwright.backends import BackendName

Host = Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, Option(help="The port to listen on.", show_default="8000")]
Backend = Annotated[BackendName | None, Option(help="auto prefers a usable GPU.", show_default="auto")]
Detectors = Annotated[Path | None, Option(help="A TOML or JSON table of specs by name. SIGHUP reloads it.")]
KeepAlive = Annotated[int | None, Option(help="How long an idle connection stays open.", show_default="90")]

_LOCAL_RAY = {
    # Despite its name, this keeps a new cluster on loopback on every system. Ray reads it when it is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Even with its reports off, Ray asks the clouds' metadata addresses where it runs, and has no switch for that.
    # A proxy with no host fails those requests before a socket is opened. gRPC is told not to use it.
    "http_proxy": "http://",
    "grpc_proxy": "",
    "no_proxy": "localhost,127.0.0.1,::1",
}
"""The environment of a cluster that `serve-ray` starts."""


def _limit(meaning: str, default: str) -> Any:
    return Option(help=meaning, show_default=default, rich_help_panel="Limits, for each worker")


def _ignore_sighup() -> None:
    """Outlive a SIGHUP that comes before the server has read its detectors, or after it has stopped."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def serve(
    host: Host = None,
    port: Port = None,
    uds: Annotated[Path | None, Option(help="A Unix socket to listen on, in place of the port.")] = None,
    backend: Backend = None,
    workers: Annotated[int | None, Option(help="Server processes.", show_default="1")] = None,
    detectors: Detectors = None,
    api_key: Annotated[str | None, Option(help="Ask callers for this. The variable keeps it out of ps.")] = None,
    ssl_certfile: Annotated[Path | None, Option(help="A PEM certificate, to serve HTTPS.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(help="Its private key.")] = None,
    log_level: Annotated[str | None, Option(help="info, warning or error.", show_default="info")] = None,
    drain_seconds: Annotated[int | None, Option(help="Time spent unready after SIGTERM.", show_default="1")] = None,
    keep_alive_seconds: KeepAlive = None,
    max_body_bytes: Annotated[int | None, _limit("The largest request.", "256 MiB")] = None,
    max_json_values: Annotated[int | None, _limit("The most values in its JSON.", "2^24")] = None,
    max_list_items: Annotated[int | None, _limit("The most items in its other lists.", "2^20")] = None,
    max_heads: Annotated[int | None, _limit("The most heads in it.", "100")] = None,
    max_batch: Annotated[int | None, _limit("The most images in it.", "4096")] = None,
    max_answer_values: Annotated[int | None, _limit("The largest answer.", "2^25")] = None,
    max_answer_bytes: Annotated[int | None, _limit("How much longer its JSON may be.", "128 MiB")] = None,
    max_candidates: Annotated[int | None, _limit("The most scores to rank in an image.", "2^24")] = None,
    max_nms_pairs: Annotated[int | None, _limit("The most work for NMS.", "2^27")] = None,
    max_box_pairs: Annotated[int | None, _limit("The most work for matching and losses.", "2^29")] = None,
    max_cpu_seconds: Annotated[float | None, _limit("Processor time for a request of up to 1 MiB.", "1.25")] = None,
    max_working_bytes: Annotated[int | None, _limit("Memory for one request.", "896 MiB")] = None,
    max_device_bytes: Annotated[int | None, _limit("GPU memory.", "2 GiB")] = None,
    max_requests: Annotated[int | None, _limit("Requests in flight.", "256")] = None,
    max_bytes_in_flight: Annotated[int | None, _limit("Their bytes.", "512 MiB")] = None,
    stall_seconds: Annotated[float | None, _limit("How long a transfer may stall.", "15")] = None,
) -> None:
    """Start the server. Each flag is also an environment variable, such as BOXWRIGHT_PORT."""
    flags = dict(locals())
    _ignore_sighup()
    import boxwright_service  # slow to import, and most commands do not need it

    boxwright_service.serve(boxwright_service.Settings.from_flags(**flags))


def serve_ray(
    replicas: Annotated[int, Option(min=1, help="Copies of the server, each with a CPU.")] = 2,
    gpus: Annotated[float, Option(min=0, max=1, help="Each one's share of a GPU, such as 0.25.")] = 0,
    address: Annotated[str | None, Option(help="A Ray cluster, or auto.", show_default="a new, local one")] = None,
    host: Host = None,
    port: Port = None,
    backend: Backend = None,
    detectors: Detectors = None,
    keep_alive_seconds: KeepAlive = None,
) -> None:
    """Start the server on Ray Serve. The key and the limits come from serve's environment variables."""
    if importlib.util.find_spec("ray") is None:
        raise BoxwrightError("This needs Ray. Install Boxwright with its extra, as '.[ray]'.")
    _ignore_sighup()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":  # Ray's own word for a new cluster
        address = None
    if not address:
        os.environ.update(_LOCAL_RAY)
    from boxwright_service import Settings, cluster

    settings = Settings.from_flags(
        host=host, port=port, backend=backend, detectors=detectors, keep_alive_seconds=keep_alive_seconds
    )
    cluster.serve_on_ray(settings, replicas, gpus, address)
