"""Tell routes apart before routing, which a refused request never reaches."""

from starlette.types import Scope

from boxwright.operations import OPERATIONS

HEALTH = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})

_OPERATORS = {f"/v1/{kind.name}": kind.name for kind in OPERATIONS}
ROUTE_NAMES = (*_OPERATORS.values(), "infer", "other")


def own_path(scope: Scope) -> str:
    """Return a request's path without any prefix that the app is mounted under."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def route_name(path: str) -> str:
    return _OPERATORS.get(path, "infer" if path.startswith("/v2/models/") and path.endswith("/infer") else "other")
