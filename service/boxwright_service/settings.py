"""The server's settings. Each is also the environment variable `BOXWRIGHT_<NAME>`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from boxwright.errors import BadArgumentError, shown
from boxwright.startup import BackendName
from boxwright_service.limits import MAX_BOX_PAIRS

_PREFIX = "BOXWRIGHT_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    uds: Path | None = None
    backend: BackendName = "auto"
    workers: PositiveInt = 1
    detectors: Path | None = None
    max_body_bytes: PositiveInt = 256 * 2**20
    max_answer_values: PositiveInt = 2**25
    max_batch: PositiveInt = 4096
    max_box_pairs: PositiveInt = MAX_BOX_PAIRS
    max_device_bytes: PositiveInt = 2 * 2**30

    @classmethod
    def from_flags(cls, **flags: Any) -> Self:
        """The flags that are not None, over the environment, over the defaults."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            source = f"--{name.replace('_', '-')} (or {_PREFIX}{name.upper()})"
            raise BadArgumentError(f"{source} is {shown(first['input'])}. {first['msg']}.", name) from None

    def as_environment(self) -> dict[str, str]:
        return {_PREFIX + name.upper(): str(value) for name, value in self if value is not None}
