"""Read a caller's values into dataclasses, as their annotations say.

An argument is declared once, as a field of a frozen dataclass. `parse` checks it, in process, in the SDK
and in the server alike, and pydantic turns the same field into the OpenAPI schema. Pydantic does not do
the checking because the library depends on NumPy alone. Checks that span several fields belong in the
dataclass's `__post_init__`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from boxwright.core.errors import BadArgumentError, InputError, describe_value, suggest_name

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Parser = Callable[[Any, str], Any]
"""Takes a value and the name of its field, and returns the value checked and converted."""

MAX_NUMBER = 2**31 - 1
"""No number in an argument is larger, so each fits a kernel's `int` or `float`."""

_LISTS = (list, tuple, range, np.ndarray)


@dataclass(frozen=True)
class Between:
    """Annotates a number with its bounds."""

    low: float
    high: float = MAX_NUMBER
    low_allowed: bool = True

    def __str__(self) -> str:
        return f"{'at least' if self.low_allowed else 'above'} {self.low} and at most {self.high}"

    def __get_pydantic_json_schema__(self, schema: Any, generate: Callable[[Any], dict[str, Any]]) -> Any:
        low = "minimum" if self.low_allowed else "exclusiveMinimum"
        return generate(schema) | {low: self.low, "maximum": self.high}


@dataclass(frozen=True)
class ParseWith:
    """Annotates a field that has a reader of its own."""

    reader: Parser
    shown_as: Any = None
    """What the OpenAPI schema should show, if the reader takes something other than it returns."""

    def __get_pydantic_core_schema__(self, source: Any, generate: Callable[[Any], Any]) -> Any:
        return generate(self.shown_as or source)


Count = Annotated[int, Between(1)]
Index = Annotated[int, Between(0)]
Fraction = Annotated[float, Between(0, 1)]
Positive = Annotated[float, Between(0, low_allowed=False)]
Divisor = Annotated[float, Between(1e-6)]


class Extensible:
    """Marks a dataclass whose unknown fields are ignored, so that a newer server may add some."""


def parse(kind: type[T], value: object, field: str = "") -> T:
    """Build the dataclass `kind` from a mapping. `field` is where the mapping lies in the request."""
    readers, required = _readers_of(cast(type, kind))
    if not isinstance(value, (dict, Mapping)):  # the first is the quicker test
        if type(value) is kind:  # as `as_mapping` leaves those that lie inside lists
            return parse(kind, as_mapping(value), field)
        _refuse(field or "The message", f"an object with {' and '.join(required)}" if required else "an object", value)
    prefix = f"{field}." if field else ""
    checked = {}
    for name, item in value.items():
        if name in readers:
            checked[name] = readers[name](item, prefix + name)
        elif not issubclass(kind, Extensible):
            path = prefix + describe_value(name).strip("'")
            hint = suggest_name(str(name), readers) or f" The fields are {', '.join(readers)}."
            raise BadArgumentError(f"{path} is not a known field.{hint}", path)
    for name in required:
        if name not in checked:
            raise BadArgumentError(f"{prefix}{name} is required.", prefix + name)
    try:
        return kind(**checked)
    except InputError as error:
        error.field = error.field and prefix + error.field
        raise


def as_mapping(record: Any) -> dict[str, Any]:
    """Return what `parse` would build this dataclass from. Dataclasses inside lists stay as they are.

    Optional fields that are unset are left out, unless the record names them in `kept_nulls`. A record whose
    defaults differ from leaving a field out has the mapping as its `given`.
    """
    if (given := getattr(record, "given", None)) is not None:
        return dict(given)
    mapping, kept_nulls = {}, getattr(record, "kept_nulls", ())
    for name, may_be_unset in _fields_of(cast(type, type(record))):
        value = getattr(record, name)
        if value is not None or not may_be_unset or name in kept_nulls:
            mapping[name] = as_mapping(value) if hasattr(value, "__dataclass_fields__") else value
    return mapping


def with_keywords(kind: type) -> Callable[[Function], Function]:
    """Make `help()` and `inspect.signature` list the fields of the `TypedDict` in place of a function's `**keywords`.

    Editors and type checkers read the same fields from the annotation `Unpack[kind]`. So a keyword is declared once,
    however many functions take it. Its default is shown as `...`, since a spec may have its own.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=annotation)
            for name, annotation in kind.__annotations__.items()
        ]
        vars(function)["__signature__"] = signature.replace(parameters=own + added)
        return function

    return decorate


@cache
def _fields_of(kind: type) -> list[tuple[str, bool]]:
    return [(field.name, field.default is None) for field in fields(kind)]


@cache
def _readers_of(kind: type) -> tuple[dict[str, Parser], list[str]]:
    hints = get_type_hints(kind, include_extras=True)
    readers = {field.name: parser_for(hints[field.name]) for field in fields(kind)}
    return readers, [field.name for field in fields(kind) if field.default is field.default_factory is MISSING]


def parser_for(hint: Any) -> Parser:
    """Return the function that checks and converts a value of that annotation."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        base, rule = parts
        return rule.reader if isinstance(rule, ParseWith) else partial(_read_bounded, base, rule)
    if origin is Literal:
        return partial(_read_choice, parts)
    if origin in (Union, UnionType):
        if parts[-1] is NoneType:
            return partial(_read_optional, parser_for(Union[parts[:-1]]))  # noqa: UP007
        first, second = parts
        return partial(_read_one_or_list, parser_for(first), parser_for(second))
    if origin is tuple:
        return partial(_list, parser_for(parts[0]), None if parts[-1] is ... else len(parts))
    if origin is dict:
        return partial(_read_by_index, parser_for(parts[0]), parser_for(parts[1]))
    if isinstance(hint, type) and is_dataclass(hint):
        return partial(parse, hint)
    return _SCALARS[hint]


def _refuse(field: str, wanted: str, value: object) -> NoReturn:
    raise BadArgumentError(f"{field} must be {wanted}, not {describe_value(value)}.", field)


def _flag(value: object, field: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        _refuse(field, "true or false", value)
    return bool(value)


def _number(value: object, field: str) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (float, int)) or type(value) is bool:
        _refuse(field, "a number", value)
    if not abs(value) <= MAX_NUMBER:
        _refuse(field, f"a finite number no larger than {MAX_NUMBER}", value)
    return float(value)


def _integer(value: object, field: str) -> int:
    number = _number(value, field)
    if not number.is_integer():
        _refuse(field, "a whole number", number)
    return int(number)


def _text(value: object, field: str) -> str:
    # Half of a surrogate pair is a legal `str` that no encoder can write back.
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        _refuse(field, "text", value)
    return str(value)


_SCALARS: dict[type, Parser] = {bool: _flag, int: _integer, float: _number, str: _text}


def _read_choice(choices: tuple[object, ...], value: object, field: str) -> object:
    plain = value.item() if isinstance(value, np.generic) else value
    if type(plain) is not type(choices[0]) or plain not in choices:
        _refuse(field, " or ".join(map(repr, choices)), plain)
    return plain


def _read_bounded(kind: type, bounds: Between, value: Any, field: str) -> object:
    number: Any = value if type(value) is kind else _SCALARS[kind](value, field)
    if not bounds.low <= number <= bounds.high or (number == bounds.low and not bounds.low_allowed):
        _refuse(field, str(bounds), value)
    return number


def _read_optional(reader: Parser, value: object, field: str) -> object:
    return None if value is None else reader(value, field)


def _read_one_or_list(one: Parser, many: Parser, value: object, field: str) -> object:
    return many(value, field) if isinstance(value, _LISTS) else one(value, field)


def _list(reader: Parser, length: int | None, value: object, field: str) -> tuple[object, ...]:
    if not isinstance(value, _LISTS) or getattr(value, "ndim", 1) == 0 or length not in (None, len(value)):
        _refuse(field, "a list" if length is None else f"a list of {length}", value)
    return tuple([reader(item, f"{field}[{index}]") for index, item in enumerate(value)])


def parse_mapping(value: object, field: str) -> Mapping[Any, Any]:
    """Check that a value is a mapping, and leave its items to be read later. Null is an empty mapping."""
    if value is not None and not isinstance(value, Mapping):
        _refuse(field, "an object", value)
    return value or {}


def parse_key(key: Any) -> Any:
    """Return a mapping's key as a whole number if it is one's digits, since JSON can write keys only as text."""
    return int(key) if isinstance(key, str) and key.isdecimal() and len(key) <= len(str(MAX_NUMBER)) else key


def _read_by_index(read_index: Parser, read_item: Parser, value: object, field: str) -> dict[int, object]:
    items = {}
    for key, item in parse_mapping(value, field).items():
        try:
            index = read_index(parse_key(key), field)
        except BadArgumentError:
            raise BadArgumentError(
                f"{field} must be keyed by id, as in '0', not by {describe_value(key)}.", field
            ) from None
        items[index] = read_item(item, f"{field}[{index}]")
    return items
