"""The detectors that a request may name: the server's own, and the presets that none of those hides."""

import hashlib
from collections.abc import Mapping
from typing import Any

from boxwright import PRESETS
from boxwright.core.errors import StaleDetectorError, describe_value
from boxwright.core.validation import as_mapping
from boxwright.models.spec_files import find_detector
from boxwright.protocol.json_text import dump_json
from boxwright.specs.parsing import preset
from boxwright.specs.spec import Spec
from boxwright_service.repeats import Repeats


class Catalogue:
    """A reload replaces the whole catalogue, so whatever is cached by a detector's name belongs in it."""

    def __init__(self, own: Mapping[str, Spec]) -> None:
        self.own = own
        self.presets = {name: preset(name) for name in PRESETS if name not in own}
        self.repeats = Repeats()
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

    def document(self, name: str, *, with_assumed: bool = False) -> bytes:
        """Return a detector's spec as JSON. Only a caller that asks is told which fields were assumed."""
        fields = as_mapping(find_detector(self.own, name))
        if not with_assumed:
            fields.pop("assumed", None)
        return dump_json(fields)

    def summarize(self) -> dict[str, Any]:
        return {"detectors": _summarize(self.own), "presets": _summarize(self.presets)}


def _summarize(specs: Mapping[str, Spec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "family": spec.family, "input_size": spec.input_size, "num_classes": spec.num_classes}
        for name, spec in specs.items()
    ]
