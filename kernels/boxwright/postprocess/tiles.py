"""Cut a large picture into overlapping tiles, and merge what is found in them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from boxwright.core.budget import UNLIMITED, Budget
from boxwright.core.detections import Detections
from boxwright.core.errors import BadArgumentError
from boxwright.core.geometry import ious
from boxwright.core.images import Image
from boxwright.core.sweep_index import SweepIndex
from boxwright.core.tensors import Array
from boxwright.core.validation import Between, Count, Index, parser_for

_FROM_THE_LARGEST = ("keypoints", "keypoint_scores", "rotated_boxes")
_BYTES_FOR_A_PAIR, _STEPS_BETWEEN_CLOCKS = 150, 2**14


def lay_out_tiles(height: int, width: int, size: int, overlap: float = 0.2, frame: int = 0) -> list[dict[str, int]]:
    """Return entries for `images`: square tiles of `size` pixels that cover a picture, row by row.

    Neighbours share at least `overlap` of a tile's side. No tile reaches outside the picture, so a side of it that is
    shorter than `size` shortens the tiles too.
    """
    height, width, size = (parser_for(Count)(*pair) for pair in ((height, "height"), (width, "width"), (size, "size")))
    step = max(1, int(size * (1 - parser_for(Annotated[float, Between(0, 0.9)])(overlap, "overlap"))))
    tops, lefts = (
        np.linspace(0, room := max(side - size, 0), math.ceil(room / step) + 1).round().astype(int).tolist()
        for side in (height, width)
    )
    common = {"height": min(size, height), "width": min(size, width), "frame": parser_for(Index)(frame, "frame")}
    return [{"left": left, "top": top, **common} for top in tops for left in lefts]


def cut_tile(pixels: Array, tile: Mapping[str, int]) -> Array:
    """Return the view of a picture that an entry of `images` describes."""
    return pixels[tile.get("top", 0) :, tile.get("left", 0) :][: tile["height"], : tile["width"]]


def cropped_masks_error() -> BadArgumentError:
    return BadArgumentError("Masks cannot be had from crops or tiles: leave out left, top and frame.", "images")


class Crops(NamedTuple):
    """Where a batch's images lie in larger pictures."""

    regions: Array
    """`[N, 4]`: x1, y1, x2, y2."""
    frames: list[list[int]]
    """For each result, the positions of its tiles."""

    @classmethod
    def of(cls, images: Sequence[Image]) -> "Crops | None":
        """Return None if every image is a whole picture."""
        if all(image.left is image.top is image.frame is None for image in images):
            return None
        frames: dict[int, list[int]] = {}
        for at, image in enumerate(images):
            if (image.frame is None) != (images[0].frame is None):
                message = f"Only one of images[0] and images[{at}] has a frame, but all must have one, or none."
                raise BadArgumentError(message, f"images[{at}].frame")
            frames.setdefault(at if image.frame is None else image.frame, []).append(at)
        corners = np.array([(image.left or 0, image.top or 0, image.width, image.height) for image in images], float)
        corners[:, 2:] += corners[:, :2]
        return cls(corners, list(frames.values()))

    def merge(
        self, results: Sequence[Detections], threshold: float, class_agnostic: bool, budget: Budget = UNLIMITED
    ) -> list[Detections]:
        """Move each crop's detections into its picture, and make one result of each frame's tiles."""
        return [
            _merge_frame([results[at] for at in tiles], self.regions[tiles], threshold, class_agnostic, budget)
            for tiles in self.frames
        ]


def _merge_frame(
    results: Sequence[Detections], regions: Array, threshold: float, class_agnostic: bool, budget: Budget
) -> Detections:
    budget.check_time()
    tiles = np.arange(len(results)).repeat([len(one) for one in results])
    found = _join_and_move(results, regions[tiles, :2])
    if len(results) == 1 or not len(found):
        return found
    boxes = found.boxes.astype(np.float64)
    classes = np.zeros_like(found.class_ids) if class_agnostic else found.class_ids
    groups = _group(*_find_pairs(boxes.T.copy(), classes, tiles, regions.T.copy(), threshold, budget), tiles, budget)

    members = groups.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(groups[members], prepend=-1))
    corners = found.boxes.take(members, axis=0)
    hulls = np.hstack([np.minimum.reduceat(corners[:, :2], starts), np.maximum.reduceat(corners[:, 2:], starts)])

    def find_highest(values: Array) -> Array:
        """Return each group's first member with its highest value."""
        highest = np.maximum.reduceat(own := values[members], starts).repeat(np.diff(starts, append=len(members)))
        return np.minimum.reduceat(np.where(own < highest, len(members), members), starts)

    sides = boxes[:, 2:] - boxes[:, :2] if found.rotated_boxes is None else found.rotated_boxes[:, 2:4]
    best, largest = find_highest(found.scores), find_highest(sides[:, 0] * sides[:, 1])
    order = np.lexsort((best, -found.scores[best]))
    extras = {
        name: values[largest[order]] for name in _FROM_THE_LARGEST if (values := getattr(found, name)) is not None
    }
    return replace(found[best[order]], boxes=hulls[order], **extras)


def _join_and_move(results: Sequence[Detections], corners: Array) -> Detections:
    """Return all the tiles' detections as one, each moved by its own of `[K, 2]` corners."""
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(one, name) for one in results])
        for name, value in vars(results[0]).items()
        if isinstance(value, np.ndarray)
    }
    fields["boxes"] += np.hstack([corners, corners])
    if "keypoints" in fields:
        fields["keypoints"] += corners[:, None]
    if "rotated_boxes" in fields:
        fields["rotated_boxes"][:, :2] += corners
    labels = None if results[0].labels is None else tuple([label for one in results for label in one.labels or ()])
    return Detections(**fields, labels=labels, truncated=any(one.truncated for one in results))


def _find_pairs(
    boxes: Array, classes: Array, tiles: Array, regions: Array, threshold: float, budget: Budget
) -> tuple[Array, Array]:
    """Return the `[2, P]` pairs from two tiles that agree above `threshold`, and how far each does.

    Their agreement is their IoU once both are cut to what both tiles see. Boxes and regions are `[4, ...]`.
    """
    pairs, count = [np.empty((3, 0))], 0
    with np.errstate(all="ignore"):
        for one, other, _ in SweepIndex(boxes, classes, "iou", 0, budget).overlaps_within(np.ones(len(tiles), bool)):
            own, its = regions.take(tiles[one], axis=1), regions.take(tiles[other], axis=1)
            low, high = np.maximum(own, its)[[0, 1, 0, 1]], np.minimum(own, its)[[2, 3, 2, 3]]
            agreement = ious(*(np.minimum(np.maximum(boxes.take(at, axis=1), low), high) for at in (one, other)))
            pairs.append(np.array([one, other, agreement])[:, (agreement > threshold) & (tiles[one] != tiles[other])])
            budget.check_memory((count := count + pairs[-1].shape[1]) * _BYTES_FOR_A_PAIR)
    found = np.hstack(pairs)
    return found[:2].astype(np.intp), found[2]


def _group(pairs: Array, agreements: Array, tiles: Array, budget: Budget) -> Array:
    """Return each detection's group, as the position of one member.

    Order matters only where the pairs link two detections of one tile, so all others are joined at once.
    """
    groups, ends = np.arange(len(tiles)), pairs
    while (ends := ends[:, ends[0] != ends[1]]).size:
        budget.check_time()
        np.minimum.at(groups, ends.max(axis=0), ends.min(axis=0))
        while (groups != (further := groups[groups])).any():
            groups = further
        ends = groups[ends]
    places = np.sort(groups * (count := tiles[-1] + 1) + tiles)
    is_contested = np.isin(groups, places[1:][places[1:] == places[:-1]] // count)
    if not len(left := np.flatnonzero(is_contested[pairs[0]])):
        return groups
    ranked = pairs[:, left[np.lexsort((*pairs[::-1, left], -agreements[left]))]]
    return np.where(is_contested, _join_in_turn(ranked, tiles.tolist(), budget), groups)


def _join_in_turn(pairs: Array, tiles: list[int], budget: Budget) -> list[int]:
    """Each pair joins its two groups, unless some tile has a detection in both."""
    group_of = list(range(len(tiles)))
    members: dict[int, dict[int, int]] = {}  # of the groups that have several: each one's detection by its tile
    for step, (one, other) in enumerate(zip(*pairs.tolist(), strict=True)):
        if not step % _STEPS_BETWEEN_CLOCKS:
            budget.check_time()
        one, other = group_of[one], group_of[other]
        larger, smaller = members.get(one) or {tiles[one]: one}, members.get(other) or {tiles[other]: other}
        if len(larger) < len(smaller):
            one, other, larger, smaller = other, one, smaller, larger
        if larger.keys().isdisjoint(smaller):
            for at in smaller.values():
                group_of[at] = one
            larger |= smaller
            members[one] = larger
    return group_of
