"""Parse a caller's values into dataclasses, as their annotations say.

An argument is declared once, as a field of a dataclass. `parse` checks it, in process, in the SDK and in the server
alike, and pydantic turns the same field into the OpenAPI schema. Pydantic does not do the checking because the library
depends on NumPy alone. Checks that span several fields belong in the dataclass's `__post_init__`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from boxwright.core.errors import BadArgumentError, InputError, describe_value, suggest_name

Record = TypeVar("Record")
Function = TypeVar("Function", bound=Callable[..., Any])
Parser = Callable[[Any, str], Any]
"""Takes a value and the name of its field, and returns the value checked and converted."""

MAX_NUMBER = 2**31 - 1
"""No number in an argument is larger, so each fits a kernel's `int` or `float`."""

_MAX_DIGITS = len(str(MAX_NUMBER))
_LIST_TYPES = (list, tuple, range, np.ndarray)
MAPPING_TYPES = (dict, Mapping)  # A dict is a Mapping too, but is much quicker to test for.


@dataclass(frozen=True)
class Between:
    """Annotates a number with its bounds. `high` itself is valid, and so is `low` unless `low_allowed` is false."""

    low: float
    high: float = MAX_NUMBER
    low_allowed: bool = True

    def __str__(self) -> str:
        return f"{'at least' if self.low_allowed else 'above'} {self.low} and at most {self.high}"

    def __get_pydantic_json_schema__(self, schema: Any, generate: Callable[[Any], dict[str, Any]]) -> Any:
        low_keyword = "minimum" if self.low_allowed else "exclusiveMinimum"
        return generate(schema) | {low_keyword: self.low, "maximum": self.high}


@dataclass(frozen=True)
class ParseWith:
    """Annotates a field that has a parser of its own."""

    parser: Parser
    shown_as: Any = None
    """What the OpenAPI schema should show, if the parser takes something other than it returns."""

    def __get_pydantic_core_schema__(self, source: Any, generate: Callable[[Any], Any]) -> Any:
        return generate(self.shown_as or source)


Count = Annotated[int, Between(1)]
Index = Annotated[int, Between(0)]
Fraction = Annotated[float, Between(0, 1)]
Positive = Annotated[float, Between(0, low_allowed=False)]
Divisor = Annotated[float, Between(1e-6)]


class Extensible:
    """Marks a dataclass whose unknown fields are ignored, so that a newer server may add some."""


def parse(kind: type[Record], value: object, field: str = "") -> Record:
    """Build the dataclass `kind` from a mapping. `field` is where the mapping lies in the request.

    Raises:
        InputError: If a field is missing, unknown or not valid. The error's `field` is the whole path to it.
    """
    parsers, required = _parsers_of(kind)  # type: ignore[arg-type]  # Mypy doubts that a class can be hashed.
    if not isinstance(value, MAPPING_TYPES):
        if type(value) is kind:  # `as_mapping` leaves the dataclasses that lie inside lists.
            return parse(kind, as_mapping(value), field)
        expected = f"an object with {' and '.join(required)}" if required else "an object"
        _reject(field or "The message", expected, value)
    prefix = f"{field}." if field else ""
    arguments = {}
    for name, item in value.items():
        parser = parsers.get(name)
        if parser is not None:
            arguments[name] = parser(item, prefix + name)
        elif not issubclass(kind, Extensible):
            _reject_unknown_field(prefix, name, list(parsers))
    for name in required:
        if name not in arguments:
            raise BadArgumentError(f"{prefix}{name} is required.", prefix + name)
    try:
        return kind(**arguments)
    except InputError as error:
        if error.field:
            error.field = prefix + error.field
        raise


def as_mapping(record: Any) -> dict[str, Any]:
    """Return what `parse` would build this dataclass from. Dataclasses inside lists stay as they are.

    Optional fields that are unset are left out, unless the record names them in `kept_nulls`. A record whose
    defaults differ from leaving a field out has the mapping as its `given`.
    """
    given = getattr(record, "given", None)
    if given is not None:
        return dict(given)
    kind: type = type(record)
    kept_nulls = getattr(record, "kept_nulls", ())
    mapping = {}
    for name, is_optional in _fields_of(kind):
        value = getattr(record, name)
        if value is not None or not is_optional or name in kept_nulls:
            mapping[name] = as_mapping(value) if hasattr(value, "__dataclass_fields__") else value
    return mapping


def parser_for(annotation: Any) -> Parser:
    """Return the function that checks and converts a value with that annotation.

    The annotation may be `bool`, `int`, `float`, `str`, a `Literal`, a dataclass, a tuple of one type, a dict with
    whole numbers for keys, `X | None` or `X | tuple[X, ...]`. It may be `Annotated` with `Between` or `ParseWith`.
    """
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin is Annotated:
        base, rule = parts
        return rule.parser if isinstance(rule, ParseWith) else _bounded_parser(base, rule)
    if origin is Literal:
        return _choice_parser(parts)
    if origin in (Union, UnionType):
        if parts[-1] is NoneType:
            return _optional_parser(parser_for(Union[parts[:-1]]))  # noqa: UP007
        item_annotation, list_annotation = parts
        return _item_or_list_parser(parser_for(item_annotation), parser_for(list_annotation))
    if origin is tuple:
        length = None if parts[-1] is ... else len(parts)
        return _list_parser(parser_for(parts[0]), length)
    if origin is dict:
        return _dict_parser(parser_for(parts[0]), parser_for(parts[1]))
    if isinstance(annotation, type) and is_dataclass(annotation):
        return partial(parse, annotation)
    return _SCALAR_PARSERS[annotation]


def parse_mapping(value: object, field: str) -> Mapping[Any, Any]:
    """Check that a value is a mapping, and leave its items to be parsed later. None is an empty mapping."""
    if value is None:
        return {}
    if not isinstance(value, MAPPING_TYPES):
        _reject(field, "an object", value)
    return value


def parse_key(key: Any) -> Any:
    """Return a mapping's key as an `int` if it is made of digits, since JSON can write keys only as text."""
    is_number = isinstance(key, str) and key.isdecimal() and len(key) <= _MAX_DIGITS
    return int(key) if is_number else key


def with_keywords(kind: type) -> Callable[[Function], Function]:
    """Make `help()` and `inspect.signature` list the fields of the `TypedDict` in place of a function's `**keywords`.

    Editors and type checkers read the same fields from the annotation `Unpack[kind]`. So a keyword is declared once,
    however many functions take it. Its default is shown as `...`, since a spec may have its own.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        named = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=annotation)
            for name, annotation in kind.__annotations__.items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=named + keywords)
        return function

    return decorate


@cache
def _parsers_of(kind: type) -> tuple[dict[str, Parser], list[str]]:
    """Return the parser of each of a dataclass's fields, and the names of those that have no default."""
    annotations = get_type_hints(kind, include_extras=True)
    parsers = {field.name: parser_for(annotations[field.name]) for field in fields(kind)}
    required = [field.name for field in fields(kind) if field.default is MISSING and field.default_factory is MISSING]
    return parsers, required


@cache
def _fields_of(kind: type) -> list[tuple[str, bool]]:
    """Return the name of each of a dataclass's fields, and whether its default is None."""
    return [(field.name, field.default is None) for field in fields(kind)]


def _bounded_parser(kind: type, bounds: Between) -> Parser:
    parse_scalar = _SCALAR_PARSERS[kind]

    def parse_bounded(value: Any, field: str) -> object:
        number: Any = value if type(value) is kind else parse_scalar(value, field)
        is_high_enough = number >= bounds.low if bounds.low_allowed else number > bounds.low
        if not is_high_enough or number > bounds.high:  # A NaN is never high enough.
            _reject(field, str(bounds), value)
        return number

    return parse_bounded


def _choice_parser(choices: tuple[object, ...]) -> Parser:
    kind = type(choices[0])

    def parse_choice(value: object, field: str) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) is not kind or value not in choices:  # The type tells True from 1.
            _reject(field, " or ".join(map(repr, choices)), value)
        return value

    return parse_choice


def _optional_parser(parse_value: Parser) -> Parser:
    def parse_optional(value: object, field: str) -> object:
        return None if value is None else parse_value(value, field)

    return parse_optional


def _item_or_list_parser(parse_item: Parser, parse_list: Parser) -> Parser:
    def parse_item_or_list(value: object, field: str) -> object:
        return parse_list(value, field) if isinstance(value, _LIST_TYPES) else parse_item(value, field)

    return parse_item_or_list


def _list_parser(parse_item: Parser, length: int | None) -> Parser:
    expected = "a list" if length is None else f"a list of {length}"

    def parse_list(value: Any, field: str) -> tuple[object, ...]:
        is_list = isinstance(value, _LIST_TYPES) and getattr(value, "ndim", 1) > 0
        if not is_list or length not in (None, len(value)):
            _reject(field, expected, value)
        return tuple([parse_item(item, f"{field}[{index}]") for index, item in enumerate(value)])

    return parse_list


def _dict_parser(parse_index: Parser, parse_item: Parser) -> Parser:
    def parse_dict(value: object, field: str) -> dict[int, object]:
        items = {}
        for key, item in parse_mapping(value, field).items():
            try:
                index = parse_index(parse_key(key), field)
            except BadArgumentError:
                message = f"{field} must be keyed by id, as in '0', not by {describe_value(key)}."
                raise BadArgumentError(message, field) from None
            items[index] = parse_item(item, f"{field}[{index}]")
        return items

    return parse_dict


def _parse_bool(value: object, field: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        _reject(field, "true or false", value)
    return bool(value)


def _parse_float(value: object, field: str) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (float, int)) or type(value) is bool:
        _reject(field, "a number", value)
    if not abs(value) <= MAX_NUMBER:  # This form also rejects a NaN.
        _reject(field, f"a finite number no larger than {MAX_NUMBER}", value)
    return float(value)


def _parse_int(value: object, field: str) -> int:
    if type(value) is int and abs(value) <= MAX_NUMBER:
        return value
    number = _parse_float(value, field)
    if not number.is_integer():
        _reject(field, "a whole number", number)
    return int(number)


def _parse_str(value: object, field: str) -> str:
    # Half of a surrogate pair is a legal `str` that no encoder can write back.
    is_text = isinstance(value, str) and value.encode(errors="replace").decode() == value
    if not is_text:
        _reject(field, "text", value)
    return str(value)


_SCALAR_PARSERS: dict[type, Parser] = {bool: _parse_bool, int: _parse_int, float: _parse_float, str: _parse_str}


def _reject(field: str, expected: str, value: object) -> NoReturn:
    raise BadArgumentError(f"{field} must be {expected}, not {describe_value(value)}.", field)


def _reject_unknown_field(prefix: str, name: object, known: list[str]) -> NoReturn:
    path = prefix + describe_value(name).strip("'")
    hint = suggest_name(str(name), known) or f" The fields are {', '.join(known)}."
    raise BadArgumentError(f"{path} is not a known field.{hint}", path)
