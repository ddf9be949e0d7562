"""A detector's post-processing, in process."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, cast

from boxwright.backends import BackendChoice, borrow_tensors
from boxwright.core.detections import Detections
from boxwright.core.errors import ShapeMismatchError, naming_source, warn
from boxwright.core.images import GivenImages, parse_images
from boxwright.core.tensor_forms import parse_heads
from boxwright.core.tensors import Array, GpuTensor
from boxwright.core.validation import as_mapping, with_keywords
from boxwright.evaluation.evaluate import Evaluate
from boxwright.evaluation.matching import Evaluation
from boxwright.inspection.hints import add_advice
from boxwright.models.inference import preprocess_images
from boxwright.models.spec_files import load_spec
from boxwright.models.specs import read_model_spec
from boxwright.operations import compute, parse_call
from boxwright.postprocess.calls import Heads, list_heads
from boxwright.postprocess.run import prepare, run
from boxwright.postprocess.tiles import cut_tile, lay_out_tiles
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.options import OptionKeywords, merge_options, parse_options
from boxwright.specs.parsing import parse_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

AnyDetector = TypeVar("AnyDetector", bound="Detector")


class Detector:
    """What one network's outputs mean. Make it once; it is safe to share between threads.

    The keywords are the fields of a spec: `family`, `input_size`, `num_classes` and the family's own,
    or a `preset` and whatever differs from it. docs/detect.md lists them.
    """

    def __init__(self, /, **spec: Any) -> None:
        self.spec = parse_spec(spec)

    @classmethod
    def from_file(cls: type[AnyDetector], path: str | PathLike[str]) -> AnyDetector:
        """Load a JSON or TOML file that holds one spec, or do what `from_onnx` does."""
        return cls(**as_mapping(load_spec(path)))

    @classmethod
    def from_onnx(cls: type[AnyDetector], path: str | PathLike[str], /, **overrides: Any) -> AnyDetector:
        """Work out an ONNX model's spec. Keywords override it, as they do a preset's. It needs the extra `onnx`.

        It reads Ultralytics' metadata, and runs the model on a made-up picture to see the rest. What that cannot
        show is asked for by name.
        """
        with naming_source(str(path)):
            return cls(**as_mapping(read_model_spec(OnnxFile(path), overrides)))

    def preprocess(
        self, photos: Any, *, tile: int | None = None, overlap: float = 0.2
    ) -> tuple[Array, list[dict[str, Any]]]:
        """Return the network's input for some photos, and the `images` that take `detect`'s boxes back to them.

        A photo is a path, a Pillow image or an RGB array of uint8. A path's photo is first turned upright by its EXIF.
        With `tile`, each is cut as `lay_out_tiles` says, and `detect` merges its tiles. It needs the extra `onnx`.
        """
        from boxwright.core.image_files import list_pixels

        pictures = list_pixels(photos)
        if tile is None:
            return preprocess_images(self.spec, pictures)
        tiles = [
            one
            for at, pixels in enumerate(pictures)
            for one in lay_out_tiles(len(pixels), pixels.shape[1], tile, overlap, at)
        ]
        batch, images = preprocess_images(self.spec, [cut_tile(pictures[one["frame"]], one) for one in tiles])
        return batch, [image | one for image, one in zip(images, tiles, strict=True)]

    @with_keywords(OptionKeywords)
    def detect(
        self,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        *,
        backend: BackendChoice = None,
        **keywords: "Unpack[OptionKeywords]",
    ) -> list[Detections]:
        """Turn the network's outputs, in any order, into one `Detections` an image.

        `heads` is a list or a mapping of anything array-like, and an integer one may be `Quantized`.
        Heads on a GPU (CuPy's, or PyTorch's) are read where they lie, after the work on the caller's stream.
        `images` holds each original image, or its `height` and `width`; without it, boxes are in input pixels.
        Options, such as `score_threshold`, `iou_threshold` and `classes`, come as a mapping or as keywords.
        docs/detect.md lists them. They override the spec's own `options` one by one.

        Boxes are x1, y1, x2, y2, best first. A score exactly on its threshold is kept, and so is a box whose
        IoU is exactly `iou_threshold`. Tied scores go to the lower row, and then to the lower class.
        """
        heads = heads if type(heads) is list else list_heads(heads, self.spec)
        chosen, tensors = borrow_tensors({"heads": heads}, backend)
        parsed_heads = parse_heads(tensors["heads"], "heads")
        parsed_images = None if images is None else parse_images(images, "images")
        parsed_options = parse_options(keywords if options is None else merge_options(options, keywords), "options")
        try:
            job = prepare(self.spec, parsed_heads, parsed_images, parsed_options)
        except ShapeMismatchError as error:
            raise add_advice(error, self.spec, parsed_heads) from None
        if chosen.for_small_calls:
            on_gpu = GpuTensor in map(type, job.arrays)
            chosen = chosen.choose(sum(array.size for array in job.arrays), on_gpu=on_gpu)
        results, warnings = run(job, chosen)
        for warning in warnings:
            warn(warning.message, warning.code)
        return results

    @with_keywords(OptionKeywords)
    def evaluate(
        self,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        *,
        truth: Sequence[Mapping[str, Any]],
        match_iou: float = 0.5,
        loss_options: Mapping[str, Any] | None = None,
        return_loss: bool = True,
        backend: BackendChoice = None,
        **keywords: "Unpack[OptionKeywords]",
    ) -> list[Evaluation]:
        """Detect, and compare with `truth`: for each image, its `boxes` (x1, y1, x2, y2) and their `class_ids`.

        Best first, each detection takes the free true box of its class that it overlaps most, if their IoU is
        `match_iou` or more. YOLOv3, YOLOv8 and SSD also give their loss, whose settings `loss_options` overrides.
        """
        chosen, tensors = borrow_tensors({"heads": list_heads(heads, self.spec)}, backend)
        arguments = {
            "detector": self.spec,
            "heads": tensors["heads"],
            "images": images,
            "options": merge_options(options, keywords),
            "truth": truth,
            "match_iou": match_iou,
            "loss_options": loss_options or {},
            "return_loss": return_loss,
        }
        return cast(list[Evaluation], compute(parse_call(Evaluate, arguments), chosen).result())

    def __repr__(self) -> str:
        spec, size = self.spec, self.spec.input_size
        return f"<Detector {spec.family}, {size.width} wide by {size.height} high, {spec.num_classes} classes>"
