"""Keep what a decoder works out from a spec alone, for as long as the spec lives."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.families.flat import YoloX
from boxwright.families.spec import Spec
from boxwright.families.yolov8 import YoloV8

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


@per_spec
def cell_table(spec: YoloX | YoloV8) -> Array:
    """`[3, rows]`: each cell's place across its grid and down it, and its stride."""
    levels = [
        np.vstack([np.indices((height, width)).reshape(2, -1)[::-1], np.full(height * width, stride)])
        for stride, height, width, *_ in spec.grids
    ]
    return np.hstack(levels)
