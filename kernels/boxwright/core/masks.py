"""Masks as run lengths: in memory, as COCO writes them, and spread out as arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, overload

import numpy as np

from boxwright.core.errors import BadArgumentError
from boxwright.core.tensors import Array
from boxwright.core.validation import Count, ParseWith, parser_for

_BITS, _MORE, _SIGN, _FIRST_LETTER = 5, 32, 16, 48
_MAX_LETTERS = 7  # for a number of 32 bits and its sign


@dataclass(frozen=True)
class RunLengths:
    """One mask in COCO's compressed form, which pycocotools reads."""

    size: tuple[Count, Count]
    """The height and the width."""
    counts: str


class Masks:
    """One image's `K` masks, which take memory only for their outlines.

    `numpy.asarray(masks)` gives `[K, height, width]` booleans, and `masks[k]` one of them. A slice, a list of positions
    or an array of booleans gives `Masks`.
    """

    def __init__(self, size: tuple[int, int], edges: Sequence[Array]) -> None:
        """Each of `edges` has the start and the end of each run of set pixels, counted down each column in turn."""
        self.size, self._edges = size, tuple(edges)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), *self.size

    @property
    def areas(self) -> Array:
        """`[K]`: the pixels that are set."""
        return np.array([(edges[1::2] - edges[::2]).sum() for edges in self._edges], np.int64)

    def to_coco(self) -> list[dict[str, Any]]:
        """Return a `size` and compressed `counts` for each mask, as JSON has them and pycocotools reads them."""
        pixels = self.size[0] * self.size[1]
        return [{"size": list(self.size), "counts": _compress(edges, pixels)} for edges in self._edges]

    def crop(self, at: int) -> tuple[int, int, Array]:
        """Return the left and the top of the least box that holds one mask, and the booleans within it."""
        if not len(edges := self._edges[at]):
            return 0, 0, np.zeros((0, 0), bool)
        height = self.size[0]
        (first_columns, tops), (last_columns, lasts) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
        left, width = first_columns.item(0), last_columns.item(-1) - first_columns.item(0) + 1
        does_wrap = bool((first_columns != last_columns).any())
        top, bottom = (0, height) if does_wrap else (tops.min().item(), lasts.max().item() + 1)
        changes = np.zeros((bottom - top + 1, width + -width % 8), bool)
        changes[tops - top, first_columns - left] = changes[lasts + 1 - top, last_columns - left] = True
        if does_wrap:  # a run that goes on from the column before is on at the top
            starts = np.arange(left, left + width) * height
            changes[0, :width] |= edges[::2].searchsorted(starts) > edges[1::2].searchsorted(starts, "right")
        words = changes.view(np.uint64)  # eight columns at a time
        return left, top, np.bitwise_xor.accumulate(words, out=words).view(bool)[:-1, :width]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        dense = np.zeros(self.shape, dtype or bool)
        for at, plane in enumerate(dense):
            left, top, inside = self.crop(at)
            plane[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
        return dense

    def __len__(self) -> int:
        return len(self._edges)

    @overload
    def __getitem__(self, which: int) -> Array: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | Array) -> "Masks": ...
    def __getitem__(self, which: Any) -> Any:
        chosen = np.arange(len(self))[which]
        masks = Masks(self.size, [self._edges[at] for at in chosen.ravel().tolist()])
        return masks if chosen.ndim else np.asarray(masks)[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def __repr__(self) -> str:
        return f"<Masks: {len(self)} of {self.size[1]} wide by {self.size[0]} high>"


def _compress(edges: Array, pixels: int) -> str:
    """From the fourth on, a length is written less the one two before. A letter holds five bits, lowest first."""
    lengths = np.diff(np.concatenate([[0], edges[:-1] if len(edges) and edges[-1] == pixels else edges, [pixels]]))
    lengths[3:] = lengths[3:] - lengths[1:-2]
    most = int(np.abs(lengths).max()).bit_length() // _BITS + 1
    rests = lengths >> np.arange(0, _BITS * most, _BITS)[:, None]
    has_more = (rests < -_SIGN) | (rests >= _SIGN)
    letters = (rests & (_MORE - 1)).astype(np.uint8) + has_more * np.uint8(_MORE) + np.uint8(_FIRST_LETTER)
    letters[1:] *= has_more[:-1]
    return letters.T.tobytes().replace(b"\0", b"").decode()


def _expand(mask: RunLengths, field: str) -> Array:
    letters = np.frombuffer(mask.counts.encode(), np.uint8).astype(np.int64) - _FIRST_LETTER
    lasts = np.flatnonzero(letters < _MORE)
    if len(lasts) and (sizes := np.diff(lasts, prepend=-1)).max() <= _MAX_LETTERS and sizes.sum() == len(letters):
        firsts = lasts - sizes + 1
        lengths = np.add.reduceat(
            (letters & (_MORE - 1)) << _BITS * (np.arange(len(letters)) - firsts.repeat(sizes)), firsts
        )
        lengths -= (letters[lasts] >= _SIGN) << _BITS * sizes
        lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
        if lengths[0] >= 0 and (lengths[1:] > 0).all() and lengths.sum() == mask.size[0] * mask.size[1]:
            edges: Array = lengths.cumsum()[: len(lengths) // 2 * 2]
            return edges
    raise BadArgumentError(f"{field}.counts is not the run lengths of a mask of that size.", field)


_read_run_lengths = parser_for(tuple[RunLengths, ...])


def parse_masks(value: object, field: str) -> Masks:
    """Check a list of masks in COCO's compressed form."""
    masks = _read_run_lengths(value, field)
    edges = [_expand(mask, f"{field}[{at}]") for at, mask in enumerate(masks)]
    return Masks(masks[0].size if masks else (0, 0), edges)


MasksField = Annotated[Masks, ParseWith(parse_masks, shown_as=tuple[RunLengths, ...])]
