"""Run a model on a stream of photos, whole or in tiles, in batches of the size that it takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from PIL import Image

from boxwright import Detections, lay_out_tiles
from boxwright.core.images import parse_images
from boxwright.core.tensors import Array
from boxwright.models.inference import preprocess_images
from boxwright.postprocess.tiles import Crops, cropped_masks_error
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.options import parse_options
from boxwright.specs.spec import Spec

Key = TypeVar("Key")


@dataclass
class _Photo(Generic[Key]):
    key: Key
    tiles: list[dict[str, int]]
    results: list[Detections] = field(default_factory=list)


def run_batch(model: OnnxFile, spec: Spec, pictures: list[Array]) -> tuple[list[Array], list[dict[str, Any]]]:
    """Return the heads and `images`. If the model takes more pictures than these, the last is repeated."""
    batch, images = preprocess_images(spec, pictures + pictures[-1:] * (model.batch - len(pictures)))
    return model.run(batch), images


def detect_in_photos(
    run: Callable[[list[Array]], list[Detections]],
    batch: int,
    spec: Spec,
    photos: Iterable[tuple[Key, Image.Image]],
    options: Mapping[str, Any],
    tile: tuple[int, float] | None,
) -> Iterator[tuple[Key, Detections]]:
    """Yield each photo's key and its detections. Only one batch's heads are held at a time.

    `run` takes up to `batch` pictures, and `tile` is a size and an overlap.
    """
    settled = parse_options(options, "options").resolve(spec.options, spec.labels, spec.num_classes)
    if tile and spec.head_layout.prototypes:
        raise cropped_masks_error()
    pieces = _cut(photos, tile)
    while chunk := list(islice(pieces, batch)):
        for (photo, _), found in zip(chunk, run([pixels for _, pixels in chunk]), strict=False):
            photo.results.append(found)
            if len(photo.results) == len(photo.tiles):
                crops = Crops.of(parse_images(photo.tiles, "tiles"))
                merged = crops and crops.merge(photo.results, settled.merge_threshold, settled.class_agnostic)
                yield photo.key, merged[0] if merged else found


def _cut(
    photos: Iterable[tuple[Key, Image.Image]], tile: tuple[int, float] | None
) -> Iterator[tuple[_Photo[Key], Array]]:
    """Yield the pixels of each tile. Each is copied alone, so that a huge image is never in memory twice."""
    for key, image in photos:
        if tile is None:
            yield _Photo(key, [{"height": image.height, "width": image.width}]), np.asarray(image)
            continue
        photo = _Photo(key, lay_out_tiles(image.height, image.width, *tile))
        for one in photo.tiles:
            right = one["left"] + one["width"]
            bottom = one["top"] + one["height"]
            yield photo, np.asarray(image.crop((one["left"], one["top"], right, bottom)))
