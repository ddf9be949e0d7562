"""Small caches for what a stream of frames repeats: its options, its image sizes and its plans."""

import pickle
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

Key = TypeVar("Key")
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

MOST_ENTRIES = 64
_LONGEST_KEY = 2**14

NOT_PICKLABLE = (pickle.PicklingError, AttributeError, RecursionError, TypeError)
"""What pickling raises for a value that it cannot write."""


def store(cache: dict[Key, Value], key: Key, value: Value) -> Value:
    """Add an entry, and return its value. A full cache is emptied first, which is safe among threads with no lock."""
    if len(cache) >= MOST_ENTRIES:
        cache.clear()
    cache[key] = value
    return value


def cache_by_value(function: Function) -> Function:
    """Cache a function of one unchecked value, such as a mapping, and then of any hashable arguments.

    The value's key is its pickle, which tells `False` from `0` at any depth. Nothing is ever unpickled.
    """
    cache: dict[tuple[bytes, tuple[Hashable, ...]], Any] = {}

    @wraps(function)
    def cached(value: object, *others: Hashable) -> Any:
        try:
            key = pickle.dumps(value), others
        except NOT_PICKLABLE:
            return function(value, *others)
        if (result := cache.get(key)) is None:
            result = function(value, *others)
            if len(key[0]) <= _LONGEST_KEY:
                store(cache, key, result)
        return result

    return cast(Function, cached)
