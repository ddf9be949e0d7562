"""The one cache, for what a stream of calls repeats: its spec, its options, its image sizes and its plans."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_NOT_PICKLABLE = (pickle.PicklingError, AttributeError, RecursionError, TypeError)


class LruCache(Generic[Key, Value]):
    """Keeps the `capacity` most recently used values, none of which may be None.

    Each step is atomic, so threads may share it, and there is no lock for a forked process to find taken.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        """Return the value for `key`, or None if there is none."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Key, value: Value) -> Value:
        """Keep `value` and return it. The least recently used value goes if the cache is full."""
        self._entries[key] = value
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)
        return value


def cache_parser(
    parse: Callable[[Any, str], Value],
    capacity: int,
    max_key_bytes: int = 2**14,
    *,
    fingerprint: Callable[[Any], bytes] = pickle.dumps,
    is_small: Callable[[Value], bool] = lambda _: True,
) -> Callable[[Any, str], Value]:
    """Return a parser that gives the very same object for equal values, by which later caches then find it.

    Args:
        parse: The parser whose results are kept.
        capacity: How many results are kept.
        max_key_bytes: A result whose key is longer than this is not kept, which bounds the cache's memory.
        fingerprint: Returns a value's key. A pickle tells `False` from `0` at any depth, and is never unpickled.
        is_small: A result that fails this is not kept either.
    """
    cache = LruCache[bytes, Value](capacity)

    def parse_cached(value: Any, field: str) -> Value:
        try:
            key = fingerprint(value)
        except _NOT_PICKLABLE:
            return parse(value, field)
        result = cache.get(key)
        if result is None:
            result = parse(value, field)
            if len(key) <= max_key_bytes and is_small(result):
                cache.put(key, result)
        return result

    return parse_cached
