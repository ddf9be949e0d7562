"""The errors and warnings that Boxwright raises, the same in process and through the SDK."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

_MAX_SHOWN = 60


class BoxwrightError(Exception):
    """The base of every error: a sentence, a stable `code`, and the `field` at fault if there is one."""

    code = "internal"

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InputError(BoxwrightError, ValueError):
    """The caller's input is wrong, so that sending it again cannot help."""


class BadBodyError(InputError):
    """A body is neither a JSON object nor a binary frame."""

    code = "bad_body"


class BadArgumentError(InputError):
    """An argument is missing, unknown, of the wrong type or out of range."""

    code = "bad_argument"


class MissingFieldError(BadArgumentError):
    """A model's file does not show some field of its spec, so the user must give it."""


class BadShapeError(InputError):
    """A tensor's shape disagrees with its data or with the other arguments."""

    code = "bad_shape"


class ShapeMismatchError(BadShapeError):
    """Heads do not have the shapes that their spec implies. A caller gets it as a `BadShapeError`, with advice."""


class SpecMismatchError(InputError):
    """The heads have the shapes that their spec implies, but their values prove that the spec is wrong."""

    code = "spec_mismatch"


class NotFiniteError(InputError):
    """A NaN could change the result, or the result would not be finite."""

    code = "not_finite"
    location: tuple[str, tuple[int, ...]] | None = None
    """In process, the field and position of the value to blame, if there is one."""


class OverLimitError(InputError):
    """A request, or the answer that it implies, is larger than the server allows."""

    code = "over_limit"


class UnknownDetectorError(InputError):
    """No detector has that name."""

    code = "unknown_detector"


class StaleDetectorError(InputError):
    """A named detector's spec is not the one that the caller has. The SDK recovers from this by itself."""

    code = "stale_detector"


class UnauthorizedError(BoxwrightError):
    """The server needs an API key, and was sent none or another."""

    code = "unauthorized"


class TimedOutError(BoxwrightError, TimeoutError):
    """A server was reached but did not answer in time, or gave up waiting for the body."""

    code = "timed_out"


class OverloadedError(BoxwrightError):
    """The server cannot take the request now."""

    code = "overloaded"


class GpuMemoryError(OverloadedError, MemoryError):
    """The GPU has too little memory free for this call. Later calls are unharmed."""


class GpuLimitError(GpuMemoryError, OverLimitError):
    """The call needs more GPU memory than there can ever be for it, so that trying again cannot help."""

    code = "over_limit"


class BackendError(BoxwrightError):
    """A back end cannot start, fails its self-test, or has lost its GPU."""

    code = "backend_unavailable"


class BoxwrightWarning(UserWarning):
    """Input that is legal, but almost surely a mistake. `code` is a stable word for its kind."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def warn(message: str, code: str) -> None:
    """Warn, and point at the line outside Boxwright that made the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("boxwright", "boxwright_client"):
        frame, level = frame.f_back, level + 1
    warnings.warn(BoxwrightWarning(message, code), stacklevel=level)


@contextmanager
def naming_source(place: str, *others: type[Exception], field: str | None = None) -> Iterator[None]:
    """Turn what goes wrong with a file, `others` included, into an `InputError` that says where."""
    failures: tuple[type[Exception], ...] = (OSError, ValueError, RecursionError, *others)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}", error.field) from None
    except UnicodeDecodeError:
        raise BadArgumentError(f"{place}: it is not UTF-8 text.", field) from None
    except failures as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise BadArgumentError(f"{place}: {' '.join(cause.split()).rstrip('.')}.", field) from None


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only one of Boxwright's extras installs, or say which."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BoxwrightError(
            f"This needs {module} ({error}). Install Boxwright with its extra, as '.[{extra}]'."
        ) from None


def describe_value(value: object) -> str:
    """Describe a caller's value for a message: short, printable, and never a tensor's contents."""
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    if value is not None and not isinstance(value, str | int | float):
        return f"a value of type {type(value).__name__}"
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to a misspelt one, or nothing."""
    nearest = get_close_matches(name[:_MAX_SHOWN], list(known), n=1)
    return f" Did you mean {describe_value(nearest[0])}?" if nearest else ""
