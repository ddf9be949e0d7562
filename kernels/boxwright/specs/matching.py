"""Match a caller's tensors to one of a spec's layouts by their shapes, or say why they match none.

A shape that matches as it stands is read so. Otherwise axes of length 1 are ignored, and a missing batch axis means one
image. Tensors of one shape fill their heads in turn.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple, NoReturn

from boxwright.core.errors import BadShapeError
from boxwright.core.tensors import Array, shape_text
from boxwright.specs.layout import ANY_LENGTH, HeadShape, Layout, Prototypes

Shape = tuple[int, ...]


class HeadMatch(NamedTuple):
    """One way for a tensor to fill a head."""

    head: int
    """A position in `Layout.heads`."""
    position: int
    """The tensor's place in the caller's list."""
    channels_last: bool
    shape: Shape
    """The tensor's shape, with a batch axis and just the axes that the head has."""


class _MismatchError(Exception):
    """A tensor fills no head, though it may with another layout or batch size. Its reason is worded only if shown."""

    def __init__(self, position: int, explain: Callable[[], str]) -> None:
        self.position = position
        self.explain = explain


def find_match(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> tuple[Layout, list[HeadMatch]] | None:
    """Return the first layout that the shapes match, and how each of its heads is filled, or None if there is none.

    A shape that matches in both channel orders is rejected with a `BadShapeError`.
    """
    for layout, batch in _list_attempts(layouts, shapes):
        with suppress(_MismatchError):
            return layout, _fill_heads(layout, shapes, batch, _infer_rows(layout, shapes, batch))
    return None


def fits_layouts(layouts: Sequence[Layout], arrays: Sequence[Array]) -> bool:
    """Return whether the arrays have the shapes of some layout's heads. Shapes that are ambiguous do not."""
    try:
        return find_match(layouts, [array.shape for array in arrays]) is not None
    except BadShapeError:
        return False


def match_shapes(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> tuple[Layout, list[HeadMatch]]:
    """Return the first layout that the shapes match, and how each of its heads is filled.

    If there is none, raise a `BadShapeError` that describes the export that the caller most likely meant.
    """
    found = find_match(layouts, shapes)
    if found:
        return found
    usual_batch = 1 if layouts[0].image else _list_batches(shapes)[0]
    attempts = [*_list_attempts(layouts, shapes), (layouts[0], usual_batch)]
    layout, batch = max(attempts, key=lambda attempt: _rate_likeness(shapes, *attempt))
    if len(layout.heads) != len(shapes):
        _reject_count(layouts, len(shapes))
    try:
        return layout, _fill_heads(layout, shapes, batch, None)
    except _MismatchError as mismatch:
        _reject_shape(shapes, mismatch.position, mismatch.explain())


def squeeze(shape: Sequence[int]) -> Shape:
    """Return the shape without its axes of length 1."""
    return tuple([length for length in shape if length != 1])


def name_heads(layout: Layout) -> str:
    """Return a layout's heads as an error message lists them, such as "the box and the class scores"."""
    return " and ".join(_name_head(layout, head) for head in layout.heads)


def join_words(words: Sequence[str], conjunction: str) -> str:
    """Return one or more words as a list in a sentence, such as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


# What to try.


def _list_attempts(layouts: Sequence[Layout], shapes: Sequence[Shape]) -> list[tuple[Layout, int]]:
    """Return the pairs of a layout and a batch size that are worth trying, the likeliest first.

    A table with an `image` column has no batch axis, so it is matched as one image.
    """
    same_count = [layout for layout in layouts if len(layout.heads) == len(shapes)]
    pairs = product(_list_batches(shapes), same_count)
    return [(layout, batch) for batch, layout in pairs if batch == 1 or not layout.image]


def _list_batches(shapes: Sequence[Shape]) -> list[int]:
    """Return how many images there could be: the first axis's length, or 1, or the first length that is not 1."""
    first_shape = shapes[0] if shapes else ()
    batches = *first_shape[:1], 1, *squeeze(first_shape)[:1]
    return list(dict.fromkeys(batches))


def _infer_rows(layout: Layout, shapes: Sequence[Shape], batch: int) -> int | None:
    """Return the number of rows that one level's heads must have, if they may have any and their sizes say which."""
    if len(layout.levels) > 1 or batch == 0 or any(head.has_any_grid for head in layout.heads):
        return None
    depth = sum(head.depth for head in layout.heads if head.grid is None)
    if depth == 0:
        return None
    values_per_image = sum(map(math.prod, shapes)) // batch
    values_in_fixed_heads = sum(head.rows * head.depth for head in layout.heads)
    return (values_per_image - values_in_fixed_heads) // depth


# Filling all of a layout's heads.


def _fill_heads(layout: Layout, shapes: Sequence[Shape], batch: int, rows: int | None) -> list[HeadMatch]:
    """Give each tensor in turn the first free head that it can fill, and return the matches in the heads' order."""
    choices = [_list_matches(layout, position, shape, batch, rows) for position, shape in enumerate(shapes)]
    filled: dict[int, HeadMatch] = {}
    for position, shape in enumerate(shapes):
        matches = [match for match in choices[position] if match.head not in filled]
        if not matches:
            free_heads = [head for head in range(len(shapes)) if head not in filled]
            raise _MismatchError(position, partial(_explain_shape, layout, position, shape, batch, free_heads))
        if len(_list_channel_orders(matches)) > 1:
            channels_last = _choose_channel_order(layout, choices)
            if channels_last is None:
                reason = "which fits both layouts. Set layout to 'channels_first' or 'channels_last'"
                _reject_shape(shapes, position, reason)
            matches = [match for match in matches if match.channels_last == channels_last]
        filled[matches[0].head] = matches[0]
    _check_rows_agree(layout, list(filled.values()))
    return [filled[head] for head in range(len(filled))]


def _list_channel_orders(matches: Sequence[HeadMatch]) -> set[bool]:
    """Return each `channels_last` among one tensor's matches. With one channel or one row, it makes no difference."""
    return {match.channels_last for match in matches if len(squeeze(match.shape[1:])) > 1}


def _choose_channel_order(layout: Layout, choices: Sequence[Sequence[HeadMatch]]) -> bool | None:
    """Return whether the channels are last in a tensor that matches both ways, or None if nothing shows that."""
    if layout.levels[0].class_id or layout.count or layout.image:
        return True  # The number of rows varies from call to call, so a square is just chance.
    comes_from_grids = len(layout.levels) > 1 or len(layout.heads[0].grid or ()) == 2
    clear_orders = {matches[0].channels_last for matches in choices if len(_list_channel_orders(matches)) == 1}
    if comes_from_grids and len(clear_orders) == 1:
        return clear_orders.pop()
    return None


def _check_rows_agree(layout: Layout, matches: Sequence[HeadMatch]) -> None:
    """Raise a mismatch if the heads of a single level may have any number of rows, and differ in that."""
    if len(layout.levels) > 1:
        return
    unfixed = [match for match in matches if layout.heads[match.head].grid is None]
    for match in unfixed[1:]:
        if _read_grid(match) != _read_grid(unfixed[0]):
            raise _MismatchError(match.position, partial(_explain_rows, layout, match, unfixed[0]))


def _read_grid(match: HeadMatch) -> Shape:
    """Return the tensor's axes other than its batch and its channels."""
    return match.shape[1:-1] if match.channels_last else match.shape[2:]


# Matching one tensor.


def _list_matches(layout: Layout, position: int, shape: Shape, batch: int, rows: int | None) -> list[HeadMatch]:
    """Return each way in which a tensor could fill a head, in the order of the heads.

    `rows` is how many rows a head that may have any number must have, if that is known.
    """
    orders = (True, False) if layout.channel_order == "auto" else (layout.channel_order == "channels_last",)
    free_lengths = {*shape, 1} if rows is None else {rows}
    squeezed = squeeze(shape)
    starts_with_batch = batch == 1 or shape[:1] == (batch,)
    is_empty_list = shape == (batch, 0) or (batch == 1 and shape == (0,))  # Empty nested lists show no channels.
    matches = []
    for index, head in enumerate(layout.heads):
        if head.channel_axes:
            matches += _match_channel_axes(head, index, position, shape, batch)
            continue
        may_fill = _may_fill(head, shape, batch)
        for channels_last in orders:
            if head.is_channels_last and not channels_last:
                continue
            for axes in _list_axes(head, channels_last, free_lengths) if may_fill else ():
                # Rows must not be taken for a batch of images that have one row each.
                if squeeze((batch, *axes)) == squeezed and (starts_with_batch or math.prod(axes) > head.channels):
                    matches.append(HeadMatch(index, position, channels_last, (batch, *axes)))
            if is_empty_list and head.grid is None and not rows and channels_last == orders[0]:
                axes = (0, head.depth) if channels_last else (head.depth, 0)
                matches.append(HeadMatch(index, position, channels_last, (batch, *axes)))
    if layout.prototypes:
        matches = _drop_unusual_prototypes(matches, layout.prototypes)
    exact_matches = [match for match in matches if match.shape == shape]
    return exact_matches or matches


def _match_channel_axes(head: HeadShape, index: int, position: int, shape: Shape, batch: int) -> list[HeadMatch]:
    """Return the one way, if any, to fill a head whose channels are several axes. They are then read as one."""
    rows = head.grid or shape[-1:]
    axes = (*head.channel_axes, *rows)
    lacks_batch_axis = batch == 1 and shape == axes
    if shape == (batch, *axes) or lacks_batch_axis:
        return [HeadMatch(index, position, False, (batch, head.channels, *rows))]
    return []


def _may_fill(head: HeadShape, shape: Shape, batch: int) -> bool:
    """Return whether a tensor has the right number of values for a head, and enough axes."""
    size = math.prod(shape)
    rows = head.rows
    if rows and size != batch * rows * head.depth:
        return False
    if head.has_any_grid:
        has_empty_images = size == 0 and batch > 0
        if len(shape) < 3 or has_empty_images:
            return False
    needs_batch_axis = batch != 1
    needs_channel_axis = head.channels > 1
    needs_row_axis = needs_channel_axis or rows != 1
    return len(shape) >= sum((needs_batch_axis, needs_channel_axis, needs_row_axis))


def _list_axes(head: HeadShape, channels_last: bool, free_lengths: set[int]) -> Iterator[Shape]:
    """Yield the shapes that one image's head could have, if each axis that is not fixed has one of `free_lengths`."""
    lengths = [free_lengths if length == ANY_LENGTH else [length] for length in head.grid or [ANY_LENGTH]]
    for grid in product(*lengths):
        yield (*grid, head.channels) if channels_last else (head.channels, *grid)
        if channels_last and head.anchors and not head.has_ious:
            yield head.anchors, *grid, head.depth


def _drop_unusual_prototypes(matches: list[HeadMatch], prototypes: Prototypes) -> list[HeadMatch]:
    """Any grid could pass for the prototypes, so let them take one of an unusual size only as a last resort."""
    others = [match for match in matches if match.head != prototypes.head or _read_grid(match) == prototypes.usual_grid]
    return others or matches


# Saying why nothing matches.


def _rate_likeness(shapes: Sequence[Shape], layout: Layout, batch: int) -> tuple[int, int]:
    """Return how many of the tensors match some head, and how many have as many axes as some head."""
    matching = sum(bool(_list_matches(layout, 0, shape, batch, None)) for shape in shapes)
    head_ranks = {len(head.axes(channels_last=True)) for head in layout.heads}
    tensor_ranks = [max(len(squeeze(shape[1:])), 2) for shape in shapes]
    return matching, sum(rank in head_ranks for rank in tensor_ranks)


def _name_head(layout: Layout, head: HeadShape) -> str:
    if layout.prototypes and head == layout.heads[layout.prototypes.head]:
        return "the prototypes"
    if head.has_any_grid:
        return "a raw grid"
    holds_whole_rows = all(other.columns == head.columns for other in layout.heads if not other.has_any_grid)
    if holds_whole_rows:
        return f"stride {head.stride}" if head.stride else "the output"
    columns = " + ".join(head.columns).replace("_", " ")
    return f"the {columns} at stride {head.stride}" if head.stride else f"the {columns}"


def _explain_shape(layout: Layout, position: int, shape: Shape, batch: int, free_heads: Sequence[int]) -> str:
    """Return the end of a sentence that says which shapes a tensor should have had."""
    if position > 0 and shape:
        matches_in_own_batch = _list_matches(layout, position, shape, shape[0], None)
        if any(match.head in free_heads for match in matches_in_own_batch):
            return f"but heads[0] implies {shape_text((batch, *shape[1:]))}: the heads must be from one batch"

    batch_axis = () if layout.image else ("N",)
    heads = dict.fromkeys(layout.heads[index] for index in free_heads)
    expected = " or ".join(
        f"{shape_text((*batch_axis, *layout.usual_axes(head)))} for {_name_head(layout, head)}" for head in heads
    )
    if all(head.channel_axes for head in heads):
        order = "(in just that order)"
    elif layout.channel_order == "auto":
        order = f"(or the same with channels {'first' if layout.usually_channels_last else 'last'})"
    else:
        order = f"with layout {layout.channel_order!r}"
    return f"but {join_words(layout.shaping_fields, 'and')} imply {expected} {order}"


def _explain_rows(layout: Layout, match: HeadMatch, first: HeadMatch) -> str:
    """Return the end of a sentence that says that two tensors differ in their number of rows."""
    name = _name_head(layout, layout.heads[match.head])
    return f"which has {_read_grid(match)[0]} rows as {name}, but heads[{first.position}] has {_read_grid(first)[0]}"


def _reject_count(layouts: Sequence[Layout], count: int) -> NoReturn:
    """Reject the number of tensors. The message describes the usual export, unless only prototypes are missing."""
    lacking_prototypes = [layout for layout in layouts if layout.prototypes and len(layout.heads) == count + 1]
    likeliest = lacking_prototypes[0] if lacking_prototypes else layouts[0]
    expected = len(likeliest.heads)
    message = f"heads must be a list of {expected} ({name_heads(likeliest)}), not of {count}."
    other_counts = sorted({len(layout.heads) for layout in layouts} - {expected, count})
    if other_counts:
        message += f" Other exports have {' or '.join(map(str, other_counts))}."
    raise BadShapeError(message, "heads")


def _reject_shape(shapes: Sequence[Shape], position: int, reason: str) -> NoReturn:
    field = f"heads[{position}]"
    raise BadShapeError(f"{field} has shape {shape_text(shapes[position])}, {reason}.", field) from None
