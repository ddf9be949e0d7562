"""The server's settings. Each is also the environment variable `BOXWRIGHT_<NAME>`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from boxwright.backends import BackendName
from boxwright.core.errors import BadArgumentError, describe_value
from boxwright.protocol.headers import parse_key

KEEP_ALIVE_SECONDS = 90
"""Many load balancers reuse a connection that has been idle for 60 seconds, and answer 502 if it closes just then."""

_PREFIX = "BOXWRIGHT_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    uds: Path | None = None
    backend: BackendName = "auto"
    workers: PositiveInt = 1
    detectors: Path | None = None
    api_key: SecretStr | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    log_level: Literal["info", "warning", "error"] = "info"
    drain_seconds: Annotated[int, Field(ge=0, le=3600)] = 1
    keep_alive_seconds: Annotated[int, Field(ge=1, le=86_400)] = KEEP_ALIVE_SECONDS

    max_body_bytes: PositiveInt = 256 * 2**20
    max_json_values: PositiveInt = 2**24
    max_list_items: PositiveInt = 2**20
    max_heads: PositiveInt = 100
    max_batch: PositiveInt = 4096
    max_answer_values: PositiveInt = 2**25
    max_answer_bytes: PositiveInt = 128 * 2**20
    max_candidates: PositiveInt = 2**24
    max_nms_pairs: PositiveInt = 2**27
    max_box_pairs: PositiveInt = 2**29
    max_cpu_seconds: Annotated[float, Field(gt=0, le=86_400)] = 1.25
    max_working_bytes: PositiveInt = 896 * 2**20
    max_device_bytes: PositiveInt = 2 * 2**30
    max_requests: PositiveInt = 256
    max_bytes_in_flight: PositiveInt = 512 * 2**20
    stall_seconds: Annotated[float, Field(gt=0, le=86_400)] = 15

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        return None if key is None else SecretStr(parse_key(key.get_secret_value()))

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """Take each setting from its flag unless that is None, or else from the environment, or else its default."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
        name = str(first["loc"][0])
        source = f"--{name.replace('_', '-')} (or {_PREFIX}{name.upper()})"
        if name not in cls.model_fields:
            raise BadArgumentError(f"{describe_value(name)} is not a setting.", name)
        value = "not usable" if name == "api_key" else describe_value(first["input"])
        raise BadArgumentError(f"{source} is {value}. {first['msg'].removeprefix('Value error, ').rstrip('.')}.", name)
