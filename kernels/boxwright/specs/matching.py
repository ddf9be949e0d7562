"""Match a caller's tensors to a layout's heads, by their shapes."""

from collections.abc import Iterator, Sequence
from typing import NoReturn

from boxwright.base.arrays import refuse_quantised, shape_text
from boxwright.base.quantized import Quantization, Quantized, stored_values
from boxwright.errors import BadShapeError
from boxwright.specs.heads import Head, Stored
from boxwright.specs.layout import HeadShape, Layout
from boxwright.wire.sparse import HeadTensor, Sparse


def match_heads(layout: Layout, tensors: Sequence[HeadTensor], scales: Sequence[Quantization] | None) -> list[Head]:
    """Return how each of the layout's heads is filled, in its order. Tensors of one shape fill their heads in turn.

    `scales` has one for each head, for an integer tensor that carries none.
    """
    heads = []
    for at, (position, channels_last) in enumerate(match_shapes(layout, list(map(stored_values, tensors)))):
        tensor, field = tensors[position], f"heads[{position}]"
        values = tensor.values if isinstance(tensor, Sparse) else tensor
        array, quantization = stored_values(values), None
        if isinstance(values, Quantized):
            quantization = values.quantization
        elif scales is None:
            refuse_quantised(array, field, ", or give the spec a quantization")
        elif array.dtype.kind != "f":
            quantization = scales[at]
        is_sparse = isinstance(tensor, Sparse)
        heads.append(Head(layout.heads[at], position, field, array.dtype, channels_last, quantization, is_sparse))
    return heads


def match_shapes(layout: Layout, tensors: Sequence[Stored]) -> list[tuple[int, bool]]:
    """Return, for each of the layout's heads, its tensor's position and whether that has its channels last."""
    if len(tensors) != len(layout.heads):
        names = " and ".join(head.name for head in layout.heads)
        raise BadShapeError(f"heads must be a list of {len(layout.heads)} ({names}), not of {len(tensors)}.", "heads")
    free, filled = dict(enumerate(layout.heads)), {}
    for position, tensor in enumerate(tensors):
        field, fits = f"heads[{position}]", list(_find_fits(layout, free, tensor.shape[1:]))
        if not fits:
            _refuse(field, tensor, f"but {layout.shaped_by} imply {_describe_shapes(layout, list(free.values()))}")
        if fits[0][1] != fits[-1][1] and not layout.square_is_channels_last:
            _refuse(field, tensor, "which fits both layouts. Set layout to 'channels_first' or 'channels_last'")
        if len(tensor) != len(tensors[0]):
            implied = shape_text((len(tensors[0]), *tensor.shape[1:]))
            _refuse(field, tensor, f"but heads[0] implies {implied}: the heads must be from one batch")
        at, channels_last = fits[0]
        filled[at] = position, channels_last
        del free[at]
    return [filled[at] for at in range(len(filled))]


def _find_fits(layout: Layout, heads: dict[int, HeadShape], axes: tuple[int, ...]) -> Iterator[tuple[int, bool]]:
    """Yield each head that one image of a tensor could fill, and whether its channels are then last."""
    order = layout.channel_order
    for channels_last in (True, False) if order == "auto" else (order == "channels_last",):
        for at, head in heads.items():
            wanted = head.axes(channels_last)
            fits = len(axes) == len(wanted) and all(
                own in ("M", given) for own, given in zip(wanted, axes, strict=True)
            )
            may_have_anchor_axis = channels_last and head.anchors and not head.has_ious
            if fits or (may_have_anchor_axis and axes == (head.anchors, *wanted[:-1], head.depth)):
                yield at, channels_last


def _describe_shapes(layout: Layout, heads: Sequence[HeadShape]) -> str:
    shapes = " or ".join(f"{shape_text(('N', *layout.usual_axes(head)))} for {head.name}" for head in heads)
    if layout.channel_order == "auto":
        return f"{shapes} (or the same with channels {'first' if layout.usually_channels_last else 'last'})"
    return f"{shapes} with layout {layout.channel_order!r}"


def _refuse(field: str, tensor: Stored, reason: str) -> NoReturn:
    raise BadShapeError(f"{field} has shape {shape_text(tensor.shape)}, {reason}.", field)
