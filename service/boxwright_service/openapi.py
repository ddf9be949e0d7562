"""Describe the operators for /docs. Their bodies bypass pydantic, so FastAPI cannot do it unaided."""

from typing import Any

from fastapi import FastAPI
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from boxwright.calls import CALLS, Call
from boxwright.wire.tensors import TensorObject
from boxwright_service.bodies import FRAME, JSON
from boxwright_service.errors import STATUSES, Error
from boxwright_service.examples import EXAMPLES
from boxwright_service.v2.protocol import InferRequest

_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"schema": {"type": "string", "format": "binary"}}


def _operation(kind: type[Call[Any]]) -> dict[str, Any]:
    examples = {name: {"value": value} for name, value in EXAMPLES[kind.name].items()}
    return {
        "tags": ["operators"],
        "operationId": kind.name,
        "summary": kind.__doc__,
        "requestBody": {"required": True, "content": _content(kind, examples=examples)},
        "responses": {"200": {"description": kind.response.__doc__, "content": _content(kind.response)}} | _refusals(),
    }


def describe_inference() -> dict[str, Any]:
    """The keywords of FastAPI's that document the Open Inference Protocol's one route that computes."""
    content = {JSON.media_type: {"schema": _reference(InferRequest)}, "application/octet-stream": _BINARY}
    return {
        "responses": {"200": {"content": {"application/octet-stream": _BINARY}}} | _refusals(),
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _refusals() -> dict[str, Any]:
    responses = {}
    for status in sorted(set(STATUSES.values())):
        codes = ", ".join(f"`{code}`" for code in STATUSES if STATUSES[code] == status)
        responses[str(status)] = {"description": codes, "content": {JSON.media_type: {"schema": _reference(Error)}}}
    return responses


def add_schemas(app: FastAPI) -> None:
    """Add the operators to the app's document, and what they refer to."""
    generate = app.openapi

    def with_schemas() -> dict[str, Any]:
        if app.openapi_schema is None:
            document = generate()
            document["paths"] = {f"/v1/{kind.name}": {"post": _operation(kind)} for kind in CALLS} | document["paths"]
            document.setdefault("components", {}).setdefault("schemas", {}).update(_schemas())
        return generate()

    app.openapi = with_schemas  # type: ignore[method-assign]


def _reference(kind: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=kind.__name__)}


def _content(kind: type, **extra: object) -> dict[str, Any]:
    return {JSON.media_type: {"schema": _reference(kind), **extra}, FRAME.media_type: _BINARY}


class _ArraysAsTensors(GenerateJsonSchema):
    def is_instance_schema(self, schema: object) -> JsonSchemaValue:
        nested = {"type": "array", "items": {}, "title": "Nested lists"}
        return {"anyOf": [nested, self.generate_inner(TypeAdapter(TensorObject).core_schema)]}


def _schemas() -> Any:
    kinds = (Error, InferRequest, *CALLS, *(kind.response for kind in CALLS))
    config = ConfigDict(arbitrary_types_allowed=True, use_attribute_docstrings=True)
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[kinds], config=config)  # type: ignore[valid-type]
    return adapter.json_schema(ref_template=_REFERENCE, schema_generator=_ArraysAsTensors)["$defs"]
