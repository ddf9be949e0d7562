"""Match a caller's tensors to one of a spec's layouts, by their shapes.

A shape that fits as it stands is read so. Otherwise axes of length 1 are ignored, and a missing batch axis means one
image. Tensors of one shape fill their heads in turn.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple, NoReturn

from boxwright.core.errors import BadShapeError
from boxwright.core.tensors import Array, shape_text
from boxwright.specs.layout import ANY_LENGTH, HeadShape, Layout

Shape = tuple[int, ...]


class HeadMatch(NamedTuple):
    """One way for a tensor to fill a head."""

    head: int
    """A position in `Layout.heads`."""
    position: int
    """The tensor's place in the caller's list."""
    channels_last: bool
    shape: Shape
    """The tensor's, with just the axes that the head has."""


class _MisfitError(Exception):
    """A tensor's position, its shape, and why it does not fit. Another layout or batch may yet do."""


def find_match(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> tuple[Layout, list[HeadMatch]] | None:
    """Return the first layout that the shapes fit, if any does, and how each of its heads is filled, in its order."""
    for layout, batch in _list_attempts(layouts, shapes):
        with suppress(_MisfitError):
            return layout, _fill_heads(layout, shapes, batch, _divide_into_rows(layout, shapes, batch))
    return None


def fits_layouts(layouts: Sequence[Layout], arrays: Sequence[Array]) -> bool:
    """Return whether the arrays have the shapes of some layout's heads. Shapes that are ambiguous do not."""
    try:
        return find_match(layouts, [array.shape for array in arrays]) is not None
    except BadShapeError:
        return False


def match_shapes(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> tuple[Layout, list[HeadMatch]]:
    """Return what `find_match` does, or refuse the shapes in terms of the export that the caller most likely meant."""
    if match := find_match(layouts, shapes):
        return match
    attempts = [*_list_attempts(layouts, shapes), (layouts[0], 1 if layouts[0].image else _list_batches(shapes)[0])]
    layout, batch = max(attempts, key=lambda attempt: _rate_likeness(attempt[0], shapes, attempt[1]))
    if len(layout.heads) != len(shapes):
        _refuse_count(layouts, len(shapes))
    try:
        return layout, _fill_heads(layout, shapes, batch, None)
    except _MisfitError as misfit:
        raise _blame(*misfit.args) from None


def squeeze(shape: Sequence[int]) -> Shape:
    """Leave out the axes of length 1."""
    return tuple([length for length in shape if length != 1])


def _list_attempts(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> list[tuple[Layout, int]]:
    counted = [layout for layout in layouts if len(layout.heads) == len(shapes)]
    return [(one, batch) for batch in _list_batches(shapes) for one in counted if batch == 1 or not one.image]


def _list_batches(shapes: Sequence[Shape]) -> list[int]:
    """Return how many images there could be, the likeliest first."""
    first = shapes[0] if shapes else ()
    return list(dict.fromkeys((*first[:1], 1, *squeeze(first)[:1])))


def _divide_into_rows(layout: Layout, shapes: Sequence[Shape], batch: int) -> int | None:
    """Return the number of rows that one level's heads must have, if they may have any and their sizes say which."""
    if len(layout.levels) > 1 or not batch or any(ANY_LENGTH in (head.grid or ()) for head in layout.heads):
        return None
    values = sum(map(math.prod, shapes)) // batch - sum(head.rows * head.depth for head in layout.heads)
    depth = sum(head.depth for head in layout.heads if head.grid is None)
    return values // depth if depth else None


def _fill_heads(layout: Layout, shapes: Sequence[Shape], batch: int, rows: int | None) -> list[HeadMatch]:
    options = [_find_fits(layout, position, shape, batch, rows) for position, shape in enumerate(shapes)]
    orders = {fit.channels_last for fits in options if len(_list_orders(fits)) == 1 for fit in fits[:1]}
    filled: dict[int, HeadMatch] = {}
    for position, shape in enumerate(shapes):
        if not (fits := [fit for fit in options[position] if fit.head not in filled]):
            _refuse_shape(layout, position, shape, batch, [at for at in range(len(shapes)) if at not in filled])
        if len(_list_orders(fits)) > 1:
            if layout.levels[0].class_id or layout.count or layout.image:  # rows vary, and a square is just chance
                fits = [fit for fit in fits if fit.channels_last]
            elif len(orders) == 1 and (len(layout.levels) > 1 or len(layout.heads[0].grid or ()) == 2):
                fits = [fit for fit in fits if fit.channels_last in orders]
            else:
                raise _blame(
                    position, shape, "which fits both layouts. Set layout to 'channels_first' or 'channels_last'"
                )
        filled[fits[0].head] = fits[0]
    _check_rows(layout, shapes, filled)
    return [filled[at] for at in range(len(filled))]


def _list_orders(fits: Sequence[HeadMatch]) -> set[bool]:
    """Return the orders of axes among one tensor's fits. With one channel or one row, its order makes no difference."""
    return {fit.channels_last for fit in fits if len(squeeze(fit.shape[1:])) > 1}


def _find_fits(layout: Layout, position: int, shape: Shape, batch: int, rows: int | None) -> list[HeadMatch]:
    """Return each way in which a tensor could fill a head, in the order of the heads."""
    fits, squeezed, size = [], squeeze(shape), math.prod(shape)
    orders = (True, False) if layout.channel_order == "auto" else (layout.channel_order == "channels_last",)
    for (at, head), channels_last in product(enumerate(layout.heads), orders):
        if head.is_channels_last and not channels_last:
            continue
        if head.rows and head.rows * head.depth * batch != size:
            continue
        if ANY_LENGTH in (head.grid or ()) and (len(shape) < 3 or not (size or batch == 0)):
            continue
        if len(shape) >= (batch != 1) + (head.channels > 1 or head.rows != 1) + (head.channels > 1):
            for axes in _list_axes(head, channels_last, {*shape, 1} if rows is None else {rows}):
                # Rows must not be taken for a batch of images that have one row each.
                if squeeze((batch, *axes)) == squeezed and (
                    shape[:1] == (batch,) or batch == 1 or math.prod(axes) > head.channels
                ):
                    fits.append(HeadMatch(at, position, channels_last, (batch, *axes)))
        if head.grid is None and not rows and channels_last == orders[0] and shape in ((batch, 0), (0,) * batch):
            axes = (0, head.depth) if channels_last else (head.depth, 0)  # empty nested lists show no channels
            fits.append(HeadMatch(at, position, channels_last, (batch, *axes)))
    if layout.prototypes:  # any grid could pass for them, so they take a tensor of another size only as a last resort
        at, usual = layout.prototypes
        fits = [fit for fit in fits if fit.head != at or fit.shape[2 - fit.channels_last :][:2] == usual] or fits
    return [fit for fit in fits if fit.shape == shape] or fits


def _list_axes(head: HeadShape, channels_last: bool, lengths: set[int]) -> Iterator[Shape]:
    """Yield the shapes that one image's head could have, if an axis of any length has one of these."""
    for grid in product(*(lengths if length == ANY_LENGTH else [length] for length in head.grid or [ANY_LENGTH])):
        yield (*grid, head.channels) if channels_last else (head.channels, *grid)
        if channels_last and head.anchors and not head.has_ious:
            yield head.anchors, *grid, head.depth


def _check_rows(layout: Layout, shapes: Sequence[Shape], filled: dict[int, HeadMatch]) -> None:
    """Refuse one level's heads if they may have any number of rows, and differ in that."""
    fits = [fit for fit in filled.values() if layout.heads[fit.head].grid is None and len(layout.levels) == 1]
    rows = [fit.shape[1 if fit.channels_last else 2] for fit in fits]
    for fit, own in zip(fits, rows, strict=True):
        if own != rows[0]:
            reason = (
                f"which has {own} rows as {layout.heads[fit.head].name}, but heads[{fits[0].position}] has {rows[0]}"
            )
            raise _MisfitError(fit.position, shapes[fit.position], reason)


def _rate_likeness(layout: Layout, shapes: Sequence[Shape], batch: int) -> tuple[int, int]:
    """Return how many of the tensors fit some head, and how many have at least as many axes as one."""
    fitting = sum(bool(_find_fits(layout, 0, shape, batch, None)) for shape in shapes)
    axes = {len(head.axes(True)) for head in layout.heads}
    return fitting, sum(max(len(squeeze(shape[1:])), 2) in axes for shape in shapes)


def _refuse_count(layouts: Sequence[Layout], count: int) -> NoReturn:
    usual = min(layouts, key=lambda one: len(one.heads) != count + 1 or not one.prototypes).heads
    message = f"heads must be a list of {len(usual)} ({' and '.join(head.name for head in usual)}), not of {count}."
    if others := sorted({len(layout.heads) for layout in layouts} - {len(usual), count}):
        message += f" Other exports have {' or '.join(map(str, others))}."
    raise BadShapeError(message, "heads")


def _refuse_shape(layout: Layout, position: int, shape: Shape, batch: int, free: Sequence[int]) -> NoReturn:
    if position and shape and any(fit.head in free for fit in _find_fits(layout, position, shape, shape[0], None)):
        implied = shape_text((batch, *shape[1:]))
        raise _MisfitError(position, shape, f"but heads[0] implies {implied}: the heads must be from one batch")
    shapes = " or ".join(
        f"{shape_text(layout.usual_axes(head) if layout.image else ('N', *layout.usual_axes(head)))} for {head.name}"
        for head in dict.fromkeys(layout.heads[at] for at in free)
    )
    if layout.channel_order == "auto":
        shapes += f" (or the same with channels {'first' if layout.usually_channels_last else 'last'})"
    else:
        shapes += f" with layout {layout.channel_order!r}"
    raise _MisfitError(position, shape, f"but {layout.shaped_by} imply {shapes}")


def _blame(position: int, shape: Shape, reason: str) -> BadShapeError:
    return BadShapeError(f"heads[{position}] has shape {shape_text(shape)}, {reason}.", f"heads[{position}]")
