"""Keep what a decoder works out from a spec alone, for as long as the spec lives."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from boxwright.arrays import Array, Real
from boxwright.families.spec import Spec

Family = TypeVar("Family", bound=Spec)


def per_spec(build: Callable[[Family], Array]) -> Callable[[Family, Real], Array]:
    """Turn a function that builds a float64 table into one that remembers it, in either type."""
    tables: dict[Real, WeakKeyDictionary[Family, Array]] = defaultdict(WeakKeyDictionary)

    def remembered(spec: Family, real: Real) -> Array:
        table = tables[real].get(spec)
        if table is None:
            table = tables[real][spec] = build(spec).astype(real, order="C")
        return table

    return remembered
