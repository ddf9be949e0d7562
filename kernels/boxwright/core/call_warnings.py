"""Warnings as values, which a response or a report can hold."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from boxwright.core.errors import BoxwrightWarning
from boxwright.core.validation import Extensible


@dataclass(frozen=True)
class CallWarning(Extensible):
    """A warning in a response: input that is legal, but almost surely a mistake."""

    code: str
    message: str


@contextmanager
def collecting_warnings() -> Iterator[list[CallWarning]]:
    """Give a list that has the block's `BoxwrightWarning`s once the block ends. No warning is shown meanwhile.

    Like `warnings.catch_warnings`, it is not safe while other threads warn.
    """
    collected: list[CallWarning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BoxwrightWarning)
        yield collected
    for record in caught:
        if isinstance(record.message, BoxwrightWarning):
            collected.append(CallWarning(record.message.code, str(record.message)))
