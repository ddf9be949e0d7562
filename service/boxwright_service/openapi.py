"""Describe the operators for /docs. Their bodies bypass pydantic, so FastAPI cannot do it unaided."""

from typing import Any

from fastapi import FastAPI
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from boxwright.core.tensor_forms import TensorObject
from boxwright.operations import OPERATIONS
from boxwright.postprocess.calls import Call
from boxwright_service.bodies import FRAME, JSON
from boxwright_service.errors import STATUSES, Error
from boxwright_service.examples import EXAMPLES
from boxwright_service.paths import HEALTH
from boxwright_service.v2.protocol import TAG, InferRequest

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


def _inference() -> dict[str, Any]:
    binary = {"application/octet-stream": _BINARY}
    model = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}, "example": "yolov8"}
    return {
        "tags": [TAG],
        "operationId": "infer",
        "summary": "As /v1/detect.",
        "parameters": [model],
        "requestBody": {"required": True, "content": {JSON.media_type: {"schema": _reference(InferRequest)}, **binary}},
        "responses": {"200": {"description": "The outputs.", "content": {JSON.media_type: {}, **binary}}} | _refusals(),
    }


def _refusals() -> dict[str, Any]:
    responses = {}
    for status in sorted(set(STATUSES.values())):
        codes = ", ".join(f"`{code}`" for code in STATUSES if STATUSES[code] == status)
        responses[str(status)] = {"description": codes, "content": {JSON.media_type: {"schema": _reference(Error)}}}
    return responses


def add_schemas(app: FastAPI, *, needs_key: bool) -> None:
    """Add the operators to the app's document, and what they refer to."""
    generate = app.openapi

    def with_schemas() -> dict[str, Any]:
        if app.openapi_schema is None:
            document = generate()
            operators = {f"/v1/{kind.name}": {"post": _operation(kind)} for kind in OPERATIONS}
            paths = operators | document["paths"] | {"/v2/models/{model}/infer": {"post": _inference()}}
            document.update(paths=paths, components={"schemas": _schemas()})
            for path, methods in paths.items():
                if "get" in methods:  # FastAPI knows only of its own errors, which these routes never give
                    methods["get"]["responses"] = {"200": methods["get"]["responses"]["200"]} | _refusals()
                if needs_key and path in HEALTH:
                    methods["get"]["security"] = []
            if needs_key:
                document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
                document["security"] = [{"key": []}]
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
    kinds = (Error, InferRequest, *OPERATIONS, *(kind.response for kind in OPERATIONS))
    config = ConfigDict(arbitrary_types_allowed=True, use_attribute_docstrings=True)
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[kinds], config=config)  # type: ignore[valid-type]
    return adapter.json_schema(ref_template=_REFERENCE, schema_generator=_ArraysAsTensors)["$defs"]
