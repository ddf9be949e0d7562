"""Run a model on images: prepare its input, fill its batches, and merge the tiles of a large image."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from boxwright.core.detections import Detections
from boxwright.core.errors import BadArgumentError, import_extra
from boxwright.core.images import Canvas, Image, parse_images
from boxwright.core.tensors import Array
from boxwright.core.validation import as_mapping
from boxwright.postprocess.tiles import Crops, cropped_masks_error, lay_out_tiles
from boxwright.runtimes.model import Model, find_batch_size
from boxwright.specs.options import parse_options
from boxwright.specs.spec import Spec

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

Key = TypeVar("Key")

_ROUNDING_SLACK = 1e-6  # A side that should be whole may be computed as just under that.


class Tiling(NamedTuple):
    """How to cut an image into square tiles."""

    size: int
    """A tile's side, in pixels."""
    overlap: float
    """The least fraction of a side that neighboring tiles share."""


def resolve_preprocessing(spec: Spec) -> dict[str, Any]:
    """Return every field of `Preprocessing`: the spec's own, or else its preset's or its family's."""
    rules = spec.default_preprocessing()
    if spec.preprocessing:
        rules |= as_mapping(spec.preprocessing)
    if rules["dtype"] == "uint8":
        rules |= {"mean": 0, "std": 1}
    missing = " and ".join(name for name in ("color_order", "std") if name not in rules)
    if missing:
        raise BadArgumentError(
            f"Nothing says what pixels this model takes. Give the spec a preprocessing with {missing}: "
            '{"color_order": "rgb", "std": 255} is RGB from 0 to 1.',
            "preprocessing",
        )
    channels = _count_channels(rules)
    for name in ("mean", "std", "pad_value"):
        if np.size(rules[name]) not in (1, channels):
            raise BadArgumentError(f"preprocessing.{name} must be one number, or {channels}.", f"preprocessing.{name}")
    return rules


def preprocess_images(spec: Spec, images: Sequence[Array]) -> tuple[Array, list[dict[str, Any]]]:
    """Return a model's batch for `[H, W, 3]` RGB images of uint8, and the `images` that take its boxes back to them.

    Each image is resized by the same transform that `detect` undoes.
    """
    rules = resolve_preprocessing(spec)
    canvas = Canvas(spec.input_size.width, spec.input_size.height, spec.resize)
    batch = np.empty((len(images), _count_channels(rules), canvas.height, canvas.width), np.float32)
    batch[:] = _by_channel(rules["pad_value"])
    entries = [_paste_image(planes, image, canvas, rules) for planes, image in zip(batch, images, strict=True)]
    batch -= _by_channel(rules["mean"])
    batch /= _by_channel(rules["std"])
    if rules["layout"] == "channels_last":
        batch = batch.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(batch, rules["dtype"]), entries


def run_batch(model: Model, spec: Spec, images: list[Array]) -> tuple[list[Array], list[dict[str, Any]]]:
    """Run a model on `[H, W, 3]` RGB images of uint8, and return its heads and the `images` for `detect`.

    If the model's batch is larger than the list, the last image is repeated to fill it.
    """
    padding = images[-1:] * (find_batch_size(model) - len(images))
    batch, entries = preprocess_images(spec, images + padding)
    return model.run(batch), entries


def detect_in_images(
    detect_batch: Callable[[list[Array]], list[Detections]],
    batch_size: int,
    spec: Spec,
    images: Iterable[tuple[Key, "PillowImage"]],
    options: Mapping[str, Any],
    tiling: Tiling | None,
) -> Iterator[tuple[Key, Detections]]:
    """Yield the key and the detections of each image in a stream. Only one batch is held at a time.

    `detect_batch` takes up to `batch_size` arrays of pixels, which may be the tiles of several images, and returns
    at least as many results. `options` says how the tiles of one image are merged.
    """
    resolved = parse_options(options, "options").resolve(spec.options, spec.labels, spec.num_classes)
    if tiling and spec.head_layout.prototypes:
        raise cropped_masks_error()
    pieces = _cut_images(images, tiling)
    for batch in iter(lambda: list(islice(pieces, batch_size)), []):
        results = detect_batch([pixels for _, pixels in batch])
        for (frame, _), found in zip(batch, results, strict=False):
            frame.results.append(found)
            if len(frame.results) == len(frame.tiles):
                yield frame.key, frame.merge(resolved.merge_threshold, resolved.class_agnostic)


def _count_channels(rules: Mapping[str, Any]) -> int:
    return 1 if rules["color_order"] == "grey" else 3


def _by_channel(values: Any) -> Array:
    """Shape one number, or one for each channel, to broadcast over `[C, H, W]`."""
    return np.reshape(values, (-1, 1, 1)).astype(np.float32)


def _paste_image(planes: Array, image: Array, canvas: Canvas, rules: Mapping[str, Any]) -> dict[str, Any]:
    """Resize an image into its place in `[C, H, W]` planes, and return its entry for `images`."""
    cv2 = import_extra("cv2", "onnx")
    entry: dict[str, Any] = {"height": image.shape[0], "width": image.shape[1]}
    transform = Image(**entry).transform(canvas)
    width = max(1, int(transform.width * transform.scale_x + _ROUNDING_SLACK))
    height = max(1, int(transform.height * transform.scale_y + _ROUNDING_SLACK))
    if canvas.resize == "letterbox_top_left":  # Its rule leaves out that an image has whole pixels.
        entry |= {"scale_x": width / transform.width, "scale_y": height / transform.height}

    interpolation = getattr(cv2, f"INTER_{rules['interpolation'].upper()}")
    resized = cv2.resize(image, (width, height), interpolation=interpolation)
    channels = [cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)] if rules["color_order"] == "grey" else cv2.split(resized)
    if rules["color_order"] == "bgr":
        channels = channels[::-1]
    left = int(transform.pad_left)
    top = int(transform.pad_top)
    for plane, values in zip(planes, channels, strict=True):
        plane[top : top + height, left : left + width] = values
    return entry


class _Frame(Generic[Key]):
    """An image whose tiles are on their way through the model. One that is not cut has a single tile."""

    def __init__(self, key: Key, tiles: list[dict[str, int]]) -> None:
        self.key = key
        self.tiles = tiles
        self.results: list[Detections] = []

    def merge(self, threshold: float, class_agnostic: bool) -> Detections:
        crops = Crops.of(parse_images(self.tiles, "tiles"))
        (found,) = crops.merge(self.results, threshold, class_agnostic) if crops else self.results
        return found


def _cut_images(
    images: Iterable[tuple[Key, "PillowImage"]], tiling: Tiling | None
) -> Iterator[tuple[_Frame[Key], Array]]:
    """Yield the pixels of each tile. Each is copied alone, so that a huge image is never in memory twice."""
    for key, image in images:
        if tiling is None:
            yield _Frame(key, [{"height": image.height, "width": image.width}]), np.asarray(image)
            continue
        frame = _Frame(key, lay_out_tiles(image.height, image.width, tiling.size, tiling.overlap))
        for tile in frame.tiles:
            right = tile["left"] + tile["width"]
            bottom = tile["top"] + tile["height"]
            yield frame, np.asarray(image.crop((tile["left"], tile["top"], right, bottom)))
