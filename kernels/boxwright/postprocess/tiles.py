"""Cut a large image into overlapping tiles, and merge what is found in them. The whole image is called a frame.

Two detections from different tiles are of one object if they agree on the part of the frame that both tiles see. Such
pairs are joined into groups, best first, but no group gets two detections from one tile. Each group gives one result.
"""

import math
from collections.abc import Mapping, Sequence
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

_FIELDS_FROM_LARGEST = ("keypoints", "keypoint_scores", "rotated_boxes")
"""A group takes these from its largest member, which is the least likely to be cut off by its tile."""
_BYTES_PER_PAIR = 150
_PAIRS_PER_TIME_CHECK = 2**14

_parse_count = parser_for(Count)
_parse_index = parser_for(Index)
_parse_tile_overlap = parser_for(Annotated[float, Between(0, 0.9)])


def lay_out_tiles(height: int, width: int, size: int, overlap: float = 0.2, frame: int = 0) -> list[dict[str, int]]:
    """Cover an image with square tiles, which are spread evenly and listed row by row.

    No tile reaches outside the image, so a side of it that is shorter than `size` shortens the tiles too.

    Args:
        height: The image's height, in pixels.
        width: The image's width, in pixels.
        size: The side of a tile, in pixels.
        overlap: The least share of a tile's side that its neighbor also covers, from 0 to 0.9.
        frame: A number for this image. `detect` merges the tiles that have the same one.

    Returns:
        An entry for `detect`'s `images` for each tile, with its `left`, `top`, `height`, `width` and `frame`.

    Raises:
        BadArgumentError: If an argument is out of range.
    """
    height = _parse_count(height, "height")
    width = _parse_count(width, "width")
    size = _parse_count(size, "size")
    tile_overlap = _parse_tile_overlap(overlap, "overlap")
    frame = _parse_index(frame, "frame")
    max_step = max(1, int(size * (1 - tile_overlap)))
    tops = _space_tiles(height, size, max_step)
    lefts = _space_tiles(width, size, max_step)
    shared = {"height": min(size, height), "width": min(size, width), "frame": frame}
    return [{"left": left, "top": top, **shared} for top in tops for left in lefts]


def cut_tile(pixels: Array, tile: Mapping[str, int]) -> Array:
    """Return the view of an image's `[H, W, ...]` pixels that an entry of `images` describes."""
    top = tile.get("top", 0)
    left = tile.get("left", 0)
    return pixels[top : top + tile["height"], left : left + tile["width"]]


def cropped_masks_error() -> BadArgumentError:
    """Return the error for a call that would need masks to be moved out of crops, or merged."""
    return BadArgumentError("Masks cannot be had from crops or tiles: leave out left, top and frame.", "images")


class Crops(NamedTuple):
    """Where a batch's `N` images lie in their frames."""

    regions: Array
    """`[N, 4]`: x1, y1, x2, y2."""
    frames: list[list[int]]
    """For each result, the indices of its tiles in the batch. A crop that names no frame has a result of its own."""

    @classmethod
    def of(cls, images: Sequence[Image]) -> "Crops | None":
        """Return where the images lie, or None if none of them is a crop."""
        if all(image.left is None and image.top is None and image.frame is None for image in images):
            return None
        are_tiles = images[0].frame is not None
        frames: dict[int, list[int]] = {}
        for index, image in enumerate(images):
            is_tile = image.frame is not None
            if is_tile != are_tiles:
                message = f"Only one of images[0] and images[{index}] has a frame, but all must have one, or none."
                raise BadArgumentError(message, f"images[{index}].frame")
            frame = index if image.frame is None else image.frame
            frames.setdefault(frame, []).append(index)
        regions = np.array([(image.left or 0, image.top or 0, image.width, image.height) for image in images], float)
        regions[:, 2:] += regions[:, :2]
        return cls(regions, list(frames.values()))

    def merge(
        self, results: Sequence[Detections], threshold: float, class_agnostic: bool, budget: Budget = UNLIMITED
    ) -> list[Detections]:
        """Move each crop's detections into its frame, and make one result of each frame's tiles.

        Args:
            results: The detections in each of the `N` crops.
            threshold: Two detections may be joined if their agreement is above this, and not if it is equal.
            class_agnostic: Whether detections of different classes may be joined.
            budget: It is charged for the pairs that are compared.
        """
        return [
            _merge_frame([results[tile] for tile in tiles], self.regions[tiles], threshold, class_agnostic, budget)
            for tiles in self.frames
        ]


def _space_tiles(side: int, size: int, max_step: int) -> list[int]:
    """Return where the tiles start along one side of an image."""
    last_start = max(side - size, 0)
    num_steps = math.ceil(last_start / max_step)
    starts: list[int] = np.linspace(0, last_start, num_steps + 1).round().astype(int).tolist()
    return starts


def _merge_frame(
    results: Sequence[Detections], regions: Array, threshold: float, class_agnostic: bool, budget: Budget
) -> Detections:
    budget.check_time()
    tiles = np.arange(len(results)).repeat([len(result) for result in results])
    found = _concatenate_in_frame(results, regions[tiles, :2])
    if len(results) == 1 or not len(found):
        return found
    boxes = found.boxes.astype(np.float64)
    classes = np.zeros_like(found.class_ids) if class_agnostic else found.class_ids
    pairs, agreements = _find_agreeing_pairs(boxes.T.copy(), classes, tiles, regions.T.copy(), threshold, budget)
    groups = _group_pairs(pairs, agreements, tiles, budget)
    sides = boxes[:, 2:] - boxes[:, :2] if found.rotated_boxes is None else found.rotated_boxes[:, 2:4]
    return _merge_groups(found, groups, areas=sides[:, 0] * sides[:, 1])


def _concatenate_in_frame(results: Sequence[Detections], origins: Array) -> Detections:
    """Return all the tiles' `K` detections as one. `origins [K, 2]` has the left and the top of each one's tile."""
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(result, name) for result in results])
        for name, value in vars(results[0]).items()
        if isinstance(value, np.ndarray)
    }
    fields["boxes"] += np.hstack([origins, origins])
    if "keypoints" in fields:
        fields["keypoints"] += origins[:, None]
    if "rotated_boxes" in fields:
        fields["rotated_boxes"][:, :2] += origins
    if results[0].labels is not None:
        fields["labels"] = tuple([label for result in results for label in result.labels or ()])
    return Detections(**fields, truncated=any(result.truncated for result in results))


def _find_agreeing_pairs(
    boxes: Array, classes: Array, tiles: Array, regions: Array, threshold: float, budget: Budget
) -> tuple[Array, Array]:
    """Return the `[2, P]` pairs from different tiles whose agreement is above `threshold`, and their agreements.

    A pair's agreement is its IoU once both boxes are clipped to what both tiles see. `boxes` is `[4, K]`, and
    `regions` is `[4, tiles]`.
    """
    pair_chunks = [np.empty((2, 0), np.intp)]
    agreement_chunks = [np.empty(0)]
    num_pairs = 0
    with np.errstate(all="ignore"):
        sweep = SweepIndex(boxes, classes, "iou", 0, budget)
        for first, second, _ in sweep.overlaps_within(np.ones(len(tiles), bool)):
            first_tiles = tiles[first]
            second_tiles = tiles[second]
            first_regions = regions.take(first_tiles, axis=1)
            second_regions = regions.take(second_tiles, axis=1)
            low = np.maximum(first_regions, second_regions)[[0, 1, 0, 1]]
            high = np.minimum(first_regions, second_regions)[[2, 3, 2, 3]]
            first_boxes = np.minimum(np.maximum(boxes.take(first, axis=1), low), high)
            second_boxes = np.minimum(np.maximum(boxes.take(second, axis=1), low), high)
            agreements = ious(first_boxes, second_boxes)
            agreeing = ((agreements > threshold) & (first_tiles != second_tiles)).nonzero()[0]
            pair_chunks.append(np.array([first[agreeing], second[agreeing]]))
            agreement_chunks.append(agreements[agreeing])
            num_pairs += len(agreeing)
            budget.check_memory(num_pairs * _BYTES_PER_PAIR)
    return np.hstack(pair_chunks), np.concatenate(agreement_chunks)


def _group_pairs(pairs: Array, agreements: Array, tiles: Array, budget: Budget) -> Array:
    """Return each detection's group, as the index of one of its members.

    The order of joining matters only where pairs link two detections of one tile, so all the others are joined at once.
    """
    groups = _find_components(pairs, len(tiles), budget)
    num_tiles = tiles[-1] + 1
    keys = np.sort(groups * num_tiles + tiles)
    repeated_keys = keys[1:][keys[1:] == keys[:-1]]
    is_contested = np.isin(groups, repeated_keys // num_tiles)
    contested = np.flatnonzero(is_contested[pairs[0]])
    if not len(contested):
        return groups
    first, second = pairs[:, contested]
    order = np.lexsort((second, first, -agreements[contested]))
    groups_in_turn = _join_in_turn(first[order].tolist(), second[order].tolist(), tiles.tolist(), budget)
    return np.where(is_contested, groups_in_turn, groups)


def _find_components(pairs: Array, count: int, budget: Budget) -> Array:
    """Return, for each of `count` detections, the lowest one that a chain of the `[2, P]` pairs links it to."""
    roots = np.arange(count)
    links = pairs
    while links.size:
        budget.check_time()
        np.minimum.at(roots, links.max(axis=0), links.min(axis=0))
        next_roots = roots[roots]
        while (next_roots != roots).any():
            roots = next_roots
            next_roots = roots[roots]
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return roots


def _join_in_turn(firsts: list[int], seconds: list[int], tiles: list[int], budget: Budget) -> list[int]:
    """Let each pair in turn join its two groups, unless some tile has a detection in both. Return each one's group."""
    group_of = list(range(len(tiles)))
    members_of: dict[int, dict[int, int]] = {}  # For each group that has several members: its detections by tile.
    for step, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        if step % _PAIRS_PER_TIME_CHECK == 0:
            budget.check_time()
        first_group = group_of[first]
        second_group = group_of[second]
        first_members = members_of.get(first_group) or {tiles[first_group]: first_group}
        second_members = members_of.get(second_group) or {tiles[second_group]: second_group}
        if not first_members.keys().isdisjoint(second_members.keys()):
            continue
        if len(first_members) < len(second_members):
            group = second_group
            members = second_members
            newcomers = first_members
        else:
            group = first_group
            members = first_members
            newcomers = second_members
        for detection in newcomers.values():
            group_of[detection] = group
        members |= newcomers
        members_of[group] = members
    return group_of


def _merge_groups(found: Detections, groups: Array, areas: Array) -> Detections:
    """Return a detection for each group, best first. It is the group's best member, with the hull of them all."""
    members = groups.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(groups[members], prepend=-1))
    boxes = found.boxes.take(members, axis=0)
    hulls = np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
    best = _find_highest(found.scores, members, starts)
    largest = _find_highest(areas, members, starts)
    order = np.lexsort((best, -found.scores[best]))
    merged = found[best[order]]
    merged.boxes = hulls[order]
    for name in _FIELDS_FROM_LARGEST:
        values = getattr(found, name)
        if values is not None:
            setattr(merged, name, values[largest[order]])
    return merged


def _find_highest(values: Array, members: Array, starts: Array) -> Array:
    """Return each group's first member with its highest value. `starts` says where in `members` each group begins."""
    member_values = values[members]
    group_sizes = np.diff(starts, append=len(members))
    highest = np.maximum.reduceat(member_values, starts).repeat(group_sizes)
    candidates = np.where(member_values < highest, len(members), members)
    return np.minimum.reduceat(candidates, starts)
