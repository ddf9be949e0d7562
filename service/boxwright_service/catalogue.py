"""The detectors that a request may name: the server's own, and the presets that none of those hides."""

import hashlib
from collections.abc import Mapping
from typing import Any

from boxwright import PRESETS
from boxwright.errors import StaleDetectorError, describe_value
from boxwright.specs.files import find_detector
from boxwright.specs.reading import preset
from boxwright.specs.spec import Spec
from boxwright.wire.json_text import dump_json


class Catalogue:
    def __init__(self, own: Mapping[str, Spec]) -> None:
        self.own = own
        self.presets = {name: preset(name) for name in PRESETS if name not in own}
        self._digests: dict[str, str] = {}

    def spec(self, name: str, sha256: object = None) -> Spec:
        """`sha256` is of the caller's copy of `document`, if the request depends on one."""
        if sha256 is not None:
            if name not in self._digests:
                self._digests[name] = hashlib.sha256(self.document(name)).hexdigest()
            if sha256 != self._digests[name]:
                raise StaleDetectorError(
                    f"The spec of {describe_value(name)} is not the one that detector_sha256 describes. "
                    "Fetch it again.",
                    "detector_sha256",
                )
        return find_detector(self.own, name)

    def document(self, name: str) -> bytes:
        return dump_json(find_detector(self.own, name))

    def summarise(self) -> dict[str, Any]:
        return {"detectors": _summarise(self.own), "presets": _summarise(self.presets)}


def _summarise(specs: Mapping[str, Spec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "family": spec.family, "input_size": spec.input_size, "num_classes": spec.num_classes}
        for name, spec in specs.items()
    ]
