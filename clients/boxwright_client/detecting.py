"""`detect` and `evaluate`, which may take several exchanges: they gate the heads here, and that needs the spec."""

import hashlib
import json
from collections.abc import Generator
from dataclasses import fields, replace
from typing import Any, NamedTuple, cast

from boxwright import Detector, InputError
from boxwright.core.errors import StaleDetectorError
from boxwright.operations import parse_call
from boxwright.postprocess.calls import Detect, DetectionsResponse, list_heads, may_be_stack
from boxwright.postprocess.checks.verdict import HEAD_CODES, check_heads
from boxwright.postprocess.sparse_heads import to_sparse_heads
from boxwright.specs.families import AnySpec
from boxwright.specs.parsing import parse_spec, parse_spec_cached
from boxwright.specs.spec import Spec
from boxwright_client import exchanges
from boxwright_client.errors import ServerError
from boxwright_client.exchanges import Exchange

Conversation = Generator[Exchange[Any] | DetectionsResponse, Any, None]
"""It yields exchanges, and is sent each one's result or thrown its error. The last thing it yields is the answer."""
_Exchanges = Generator[Exchange[Any], Any, DetectionsResponse]


class _Copy(NamedTuple):
    """A named detector, as the server had it once."""

    spec: Spec
    digest: str


class Detecting:
    """What one client knows of its server's named detectors."""

    def __init__(self, *, sparse: bool) -> None:
        self._sparse = sparse
        self._copies: dict[str, _Copy | None] = {}  # None if the spec cannot be had

    def converse(self, kind: type[Detect], detector: object, heads: object, **others: object) -> Conversation:
        given, spec = detector.spec if isinstance(detector, Detector) else detector, None
        if may_be_stack(heads):  # only the spec can tell
            copy = (yield from self._fetch_copy(given)) if isinstance(given, str) else None
            spec = (copy and copy.spec) if isinstance(given, str) else parse_spec_cached(given, "detector")
        call = parse_call(kind, {"detector": given, "heads": list_heads(heads, spec), **others})
        if not self._sparse:
            response = yield exchanges.post(type(call), call)
        elif isinstance(call.detector, str):
            response = yield from self._send_by_name(call.detector, call)
        else:
            response = yield from _send_gated(call, detector=call.detector)
        yield response

    def _fetch_copy(self, name: str) -> Generator[Exchange[Any], Any, _Copy | None]:
        if (copy := self._copies.get(name, ...)) is ...:
            try:
                copy = yield Exchange(exchanges.locate_detector(name), _read_copy)
            except ServerError:  # a gateway hides the route, or the spec is newer than this SDK
                copy = None
            self._copies[name] = copy
        return copy

    def _send_by_name(self, name: str, call: Detect) -> _Exchanges:
        """Whenever the copy may be at fault, it is forgotten, and the server gets the whole heads to judge."""
        copy = yield from self._fetch_copy(name)
        if copy is not None:
            try:
                checked = replace(call, detector=cast(AnySpec, copy.spec))
            except InputError:
                self._copies.pop(name, None)
            else:
                try:
                    return (yield from _send_gated(checked, detector=name, detector_sha256=copy.digest))
                except StaleDetectorError:
                    self._copies.pop(name, None)
        response: DetectionsResponse = yield exchanges.post(type(call), call)
        return response


def _read_copy(body: bytearray) -> _Copy:
    return _Copy(parse_spec(json.loads(body)), hashlib.sha256(body).hexdigest())


def _send_gated(call: Detect, **naming: object) -> _Exchanges:
    """Send the rows that pass the score filter, unless the heads speak against the spec.

    Those go whole, so that the server sees the same evidence, and warns or refuses as the library does.
    """
    sparse = (
        None if call.needs_every_row or check_heads(call.job.plan, call.job.arrays, ()) else to_sparse_heads(call.job)
    )
    message = {field.name: getattr(call, field.name) for field in fields(call)}
    message |= {**naming, "heads": sparse or call.heads, "options": call.options.given}
    response: DetectionsResponse = yield exchanges.post(type(call), message)
    if not sparse:
        return response
    # The server has seen only the rows that were sent, and the whole heads have cleared its doubts about those.
    warnings = tuple(warning for warning in response.warnings if warning.code not in HEAD_CODES)
    return type(response)(response.results, warnings)
