"""Warnings as values, which a response or a report can hold."""

from dataclasses import dataclass

from boxwright.core.validation import Extensible


@dataclass(frozen=True)
class CallWarning(Extensible):
    """A warning in a response: input that is legal, but almost surely a mistake."""

    code: str
    message: str
