"""Gate and decode the families with one tensor of probabilities: YOLOX, and the decoded YOLOv5 and YOLOv8."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxwright.arrays import Array, Real
from boxwright.cpu.gates import Reaching, any_reaching, gather
from boxwright.cpu.maths import capped_exp, corners, not_under, top_classes
from boxwright.cpu.survivors import Candidates, Decode, Scored, Survivors, mark_nan, probable
from boxwright.cpu.tables import cell_table, per_spec
from boxwright.families.flat import SCORES, Decoded, YoloX
from boxwright.families.heads import Head
from boxwright.families.sparse_heads import SparseHead


def passing(spec: YoloX | Decoded, heads: list[Head], image: int, gate: float, real: Real) -> list[Array]:
    return [_gate(spec, head.planes(image), head.stored(gate, real)).cells for head in heads]


def _gate(spec: YoloX | Decoded, planes: Array, bound: np.floating | int) -> Reaching:
    return Reaching(not_under(planes[SCORES], bound)) if spec.has_objectness else any_reaching(planes, SCORES, bound)


def decode(spec: YoloX | Decoded, heads: list[Head], gate: float, real: Real) -> Iterator[Survivors]:
    (head,) = heads
    bound = head.stored(gate, real)
    for image in range(len(head.tensor)):
        planes = head.planes(image)
        found, classes = _gate(spec, planes, bound)
        if classes is None or isinstance(head, SparseHead):
            rows, values = head.row_numbers(image, found), head.widen(gather(planes, found), real)
            objectness = values[:, SCORES] if spec.has_objectness else None
            boxes = _decoder(spec, rows, values[:, :SCORES].T.copy())
            yield probable(rows, values, spec.first_class, objectness, boxes)
        else:
            yield _FewClasses(spec, head, planes, found, classes, real)


class _FewClasses(Scored):
    """Survivors that hold scores only for the classes that pass the gate somewhere. No other can be a candidate."""

    def __init__(
        self, spec: YoloX | Decoded, head: Head, planes: Array, rows: Array, classes: Array, real: Real
    ) -> None:
        codes = head.widen(planes[:SCORES].take(rows, axis=1), real)
        scores = head.widen(planes[SCORES:].take(classes * planes.shape[1] + rows[:, None]), real)
        mark_nan(scores, codes.T)
        super().__init__(rows, scores, partial(top_classes, scores), _decoder(spec, rows, codes))
        self.num_classes, self._classes, self._head, self._planes = spec.num_classes, classes, head, planes

    def best(self) -> Candidates:
        at, columns, scores = super().best()
        return Candidates(at, self._classes[columns], scores)

    def reaching(self, threshold: float) -> Candidates:
        at, columns, scores = super().reaching(threshold)
        return Candidates(at, self._classes[columns], scores)

    def class_scores(self, at: Array) -> Array:
        return self._head.widen(gather(self._planes[SCORES:], self.rows[at]), self.scores.dtype.type)


def _decoder(spec: YoloX | Decoded, rows: Array, codes: Array) -> Decode:
    """`codes` is `[4, G]`."""
    return partial(_from_cells, spec, rows, codes) if isinstance(spec, YoloX) else partial(_given, spec, codes)


def _from_cells(spec: YoloX, rows: Array, all_codes: Array, at: Array) -> Array:
    codes = all_codes.take(at, axis=1)
    table = cell_table(spec, codes.dtype.type).take(rows[at], axis=1)
    return corners((codes[:2] + table[:2]) * table[2], capped_exp(codes[2:]) * table[2] / 2)


def _given(spec: Decoded, all_codes: Array, at: Array) -> Array:
    codes = all_codes.take(at, axis=1)
    codes *= _factors(spec, codes.dtype.type)
    return corners(codes[:2], codes[2:])


@per_spec
def _factors(spec: Decoded) -> Array:
    """`[4, 1]`: what turns a centre into input pixels, and a size into half as many."""
    return np.multiply(spec.unit * 2, [1, 1, 0.5, 0.5])[:, None]
