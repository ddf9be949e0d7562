"""Gate the rows of a detector that needs no NMS."""

from collections.abc import Iterator

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.gates import gather
from boxwright.cpu.maths import not_under
from boxwright.cpu.survivors import Candidates, Survivors, checked
from boxwright.families.end_to_end import CLASS, PADDING, EndToEnd
from boxwright.families.flat import SCORES
from boxwright.families.heads import Head


def passing(spec: EndToEnd, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
    return [not_under(head.planes(image)[SCORES], head.stored(gate, real)) for head in heads]


def decode(spec: EndToEnd, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    (head,) = heads
    for image in range(len(head.tensor)):
        (found,) = passing(spec, heads, image, gate, real)
        values = head.widen(gather(head.planes(image), found), real)
        class_ids = spec.class_ids(head, values[:, CLASS])
        # The integers' gate is a hair low, and a row that is under the threshold must not be refused for its class.
        wanted = (class_ids != PADDING) & ~(values[:, SCORES] < real(gate))
        yield _Finished(spec, head.row_numbers(image, found[wanted]), values[wanted], class_ids[wanted])


class _Finished(Survivors):
    """Each row has one class, and no score for the others."""

    def __init__(self, spec: EndToEnd, rows: Array, values: Array, class_ids: Array) -> None:
        self.rows, self.num_classes = rows, spec.num_classes
        self._class_ids, self._scores = class_ids, values[:, SCORES]
        self._corners = (values[:, :SCORES] * np.array(spec.unit * 2, values.dtype)).T

    def first_unsound(self) -> int | None:
        unsound = np.isnan(self._corners).any(axis=0) | np.isnan(self._class_ids) | ~(self._scores < np.inf)
        return int(unsound.argmax()) if unsound.any() else None

    def best(self) -> Candidates:
        return Candidates(np.arange(len(self.rows)), self._class_ids.astype(np.int64), self._scores)

    def reaching(self, threshold: float) -> Candidates:
        return self.best()

    def class_scores(self, at: Array) -> Array:
        scores = np.zeros((len(at), self.num_classes), self._scores.dtype)
        scores[np.arange(len(at)), self._class_ids[at].astype(np.int64)] = self._scores[at]
        return scores

    def boxes(self, at: Array) -> Array:
        return checked(lambda at: self._corners.take(at, axis=1), at)
