"""A model file, run from images to detections."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from boxwright.backends import BackendChoice
from boxwright.core.detections import Detections
from boxwright.core.errors import naming_source
from boxwright.core.tensors import Array, Quantized
from boxwright.core.validation import as_mapping, with_keywords
from boxwright.detector import Detector
from boxwright.models.inference import Tiling, detect_in_images, run_for_detect
from boxwright.models.loading import load_runnable_model
from boxwright.runtimes.model import find_batch_size
from boxwright.specs.options import OptionKeywords, merge_options
from boxwright.specs.parsing import SpecKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from boxwright.core.imaging.files import ColorOrder


class Model:
    """A detector's file, ready to run on images. Make it once; it is safe to share between threads.

    Args:
        path: An `.onnx` file, a `.tflite` file, or OpenVINO's `.xml` file or its folder. docs/python.md says what
            to install for each.
        **overrides: Fields of a spec, such as `preset` or `labels`. Each replaces what the file says.

    Attributes:
        detector: The model's `Detector`, which has its spec, and decodes heads that were computed elsewhere.
        batch_size: How many images `predict` gives the network at a time.

    Raises:
        InputError: If the file cannot be run, or does not show some field of its spec. The message names the cause.
    """

    @with_keywords(SpecKeywords)
    def __init__(self, path: str | PathLike[str], /, **overrides: "Unpack[SpecKeywords]") -> None:
        self._name = str(path)
        with naming_source(self._name):
            self._file, spec = load_runnable_model(path, overrides)
        self.detector = Detector(**as_mapping(spec))
        # Images that share a batch share its size, so each would be padded for the others' sake.
        is_sized_by_image = spec.sizing is not None and spec.sizing.dynamic
        self.batch_size = 1 if is_sized_by_image else find_batch_size(self._file)

    @with_keywords(OptionKeywords)
    def predict(
        self,
        photos: Any,
        *,
        color_order: "ColorOrder" = "rgb",
        tile: int | None = None,
        tile_overlap: float = 0.2,
        options: Mapping[str, Any] | None = None,
        backend: BackendChoice = None,
        **keywords: "Unpack[OptionKeywords]",
    ) -> list[Detections]:
        """Find the objects in images: resize each one, run the network, and decode its heads.

        Args:
            photos: Any number of paths, Pillow images or `[H, W, 3]` arrays of uint8, or one alone. Their sizes may
                differ. A file's image is first turned upright by its EXIF orientation.
            color_order: The order of the channels in arrays. OpenCV's are `"bgr"`.
            tile: If given, each image is cut into square tiles with this side in pixels, whose detections are merged.
            tile_overlap: The least fraction of a tile's side that it has in common with its neighbor.
            options: The keywords below, as one mapping.
            backend: What decodes the heads: `"native"`, `"numpy"`, `"cuda"` or `"auto"`.
            **keywords: The options of `Detector.detect`, such as `score_threshold`, which is 0.25 by default. A score
                that is exactly on its threshold is kept.

        Returns:
            A `Detections` for each image, whose `boxes [K, 4]` are x1, y1, x2, y2 in that image's pixels, best first.
        """
        from boxwright.core.imaging.files import read_pixels

        all_options = merge_options(options, keywords)

        def detect_batch(batch: list[Array]) -> list[Detections]:
            heads, images = self._run_batch(batch)
            return self.detector.detect(heads, images, all_options, backend=backend)

        tiling = None if tile is None else Tiling(tile, tile_overlap)
        originals = enumerate(read_pixels(photos, color_order))
        stream = detect_in_images(detect_batch, self.batch_size, self.detector.spec, originals, all_options, tiling)
        return [found for _, found in stream]

    def run(
        self, photos: Any, *, color_order: "ColorOrder" = "rgb"
    ) -> tuple[list[Array | Quantized], list[dict[str, Any]]]:
        """Run the network once, and leave its heads for `detect`, `evaluate` or a server to decode.

        Args:
            photos: Images as `predict` takes them. If the network's batch is fixed, there may be up to that many,
                and the last is repeated to fill it.
            color_order: The order of the channels in arrays. OpenCV's are `"bgr"`.

        Returns:
            The `heads` and the `images` that `Detector.detect` takes.
        """
        from boxwright.core.imaging.files import read_pixels

        return self._run_batch(list(read_pixels(photos, color_order)))

    def _run_batch(self, images: list[Array]) -> tuple[list[Array | Quantized], list[dict[str, Any]]]:
        with naming_source(self._name):
            return run_for_detect(self._file, self.detector.spec, images)

    def __repr__(self) -> str:
        return f"<Model {self._name}, with {self.detector!r}>"
