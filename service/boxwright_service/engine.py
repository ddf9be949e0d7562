"""Answer an operator's request: parse, check, compute and write. It all runs off the event loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boxwright.backend import Backend
from boxwright.calls import Call, Detect
from boxwright.families.spec import Spec
from boxwright.fields import read
from boxwright.files import named
from boxwright_service.bodies import Format
from boxwright_service.limits import Limits


@dataclass(frozen=True)
class Engine:
    backend: Backend
    detectors: Mapping[str, Spec]
    limits: Limits

    def answer(self, kind: type[Call[Any]], body: bytes, form: Format) -> bytes:
        message = form.message(body)
        if issubclass(kind, Detect) and isinstance(message.get("detector"), str):
            message["detector"] = named(self.detectors, message["detector"])
        call = read(kind, message)
        self.limits.check_call(call)
        return form.dump(self.backend.run(call))
