"""The same app as a Ray Serve deployment. Only this module needs Ray."""

import math
import threading
from collections.abc import Mapping
from logging.config import dictConfig
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve

from boxwright.errors import BadArgumentError, naming_source
from boxwright.specs.spec import Spec
from boxwright_service import stopping
from boxwright_service.app import create_app
from boxwright_service.logs import log_configuration
from boxwright_service.settings import Settings

NAME = "boxwright"


class Replica:
    def __init__(self, settings: Settings, detectors: Mapping[str, Spec]) -> None:
        dictConfig(log_configuration(settings.log_level))
        self._own_app = create_app(settings, detectors=detectors)
        self._own_app.state.engine.metrics.labels["replica"] = serve.get_replica_context().replica_id.unique_id

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._own_app

    async def check_health(self) -> None:
        """Raise if this replica has lost its GPU, so that Ray replaces it."""
        await self._own_app.state.engine.check_ready()


def application(settings: Settings, replicas: int, gpus: float) -> Any:
    """What `serve.run` takes. The detectors are loaded here, so that no other machine needs their files."""
    deployment = serve.deployment(
        name=NAME,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 1, "num_gpus": gpus},
        max_ongoing_requests=settings.max_requests,
        max_queued_requests=settings.max_requests,
        graceful_shutdown_timeout_s=stopping.LONGEST_STOP,
        logging_config={"enable_access_log": False},
    )(serve.ingress()(Replica))
    return deployment.bind(settings, settings.load_detectors())


def serve_on_ray(settings: Settings, replicas: int, gpus: float, address: str | None) -> None:
    """Serve until a signal arrives, and then withdraw the deployment. Without an `address`, start a local cluster."""
    dictConfig(log_configuration(settings.log_level))
    if settings.uds or settings.ssl_certfile:
        raise BadArgumentError("A Unix socket and TLS are for `boxwright serve`. On Ray, the port is its proxy's.")
    app = application(settings, replicas, gpus)
    if address:
        with naming_source(f"--address {address}", field="address"):
            ray.init(address)
    else:
        ray.init("local", include_dashboard=False)
        _check_room(ray.cluster_resources(), replicas, gpus)
    stopping.exit_cleanly_on_sigterm()
    serve.start(http_options={"host": settings.host, "port": settings.port})
    try:
        serve.run(app, name=NAME)
        threading.Event().wait()
    finally:
        serve.delete(NAME)


def _check_room(resources: Mapping[str, float], replicas: int, gpus: float) -> None:
    """Refuse replicas that do not fit this machine. Ray would wait for ever, as suits a cluster that can grow."""
    cpus, cards = resources.get("CPU", 0), resources.get("GPU", 0)
    if replicas > min(cpus, cards * math.floor(1 / gpus) if gpus else math.inf):
        raise BadArgumentError(
            f"{replicas} replicas, each with a CPU and {gpus:g} of a GPU, do not fit this machine's {cpus:g} CPUs "
            f"and {cards:g} GPUs."
        )
