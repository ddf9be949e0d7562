"""Where detections come from: saved heads, or a model and its photos."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwright import BadArgumentError, Evaluation, InputError
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source, warn
from boxwright.core.image_files import open_image
from boxwright.core.tensors import Array
from boxwright.datasets.files import load_heads
from boxwright.runtimes.onnx import OnnxFile
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.annotations.files import is_file, list_files
from boxwright_cli.evaluation.cap import COCO_MAX_DETECTIONS
from boxwright_cli.evaluation.image_names import ImageNames, pick_image
from boxwright_cli.evaluation.pairing import Classes, StatedPairs, pair_classes
from boxwright_cli.inference import run_batch


@dataclass(frozen=True)
class Settings:
    """The options under which AP is found."""

    score_threshold: float
    iou_threshold: float
    max_detections: int
    multi_label: bool
    match_iou: float


class Seen(NamedTuple):
    """One image's results."""

    scored: Evaluation
    """Under `Settings`."""
    deployed: Evaluation
    """Under the detector's own options but for their thresholds, and with any loss."""
    sizes: Array | None = None
    """`[K, 2]`: the width and the height of each scored box, if a file stated them."""


class Loaded(NamedTuple):
    """An image that is ready to be evaluated."""

    image: LabelledImage
    pixels: Array | None = None


class BrokenPhotoError(Exception):
    """A photo cannot be read, so its image is skipped. Every other error ends the evaluation."""


class Source(ABC):
    path: Path
    spec: Spec | None
    classes: Classes
    places: Mapping[LabelledImage, Path]
    """The images that it has, in the dataset's order, each with the file to name if something is wrong."""
    notices: Sequence[CallWarning] = ()
    batch = 1
    lacked = "heads"
    id_rule: str | None = None
    """What the category ids of a results file were taken to be."""

    @abstractmethod
    def attach(self, dataset: Dataset, pairs: StatedPairs) -> None:
        """Set `classes` and `places`."""

    @abstractmethod
    def evaluate(self, batch: Sequence[Loaded], truth: list[dict[str, Any]], settings: Settings) -> Iterable[Seen]:
        """Take up to `self.batch` images."""

    @property
    @abstractmethod
    def has_shapes(self) -> bool:
        """Whether its detections have masks or keypoints."""

    @property
    @abstractmethod
    def num_keypoints(self) -> int | None:
        """How many keypoints each detection has, if it has any."""

    def load(self, image: LabelledImage) -> Loaded:
        """Read any photo that the image needs, or raise `BrokenPhotoError`."""
        return Loaded(image)

    def own_options(self, settings: Settings) -> dict[str, Any]:
        """Return the options under which the deployed results are found, where they are not the usual ones."""
        return {}


def refuse_rotated() -> BadArgumentError:
    return BadArgumentError("Rotated boxes cannot be scored: their upright hulls would give a wrong AP.")


class _Decoding(Source):
    """A source of heads. `ask` is a detector's `evaluate`."""

    spec: Spec

    def __init__(self, path: Path, spec: Spec, ask: Callable[..., list[Evaluation]], loss: bool) -> None:
        if spec.head_layout.is_rotated:
            raise refuse_rotated()
        self.path = path
        self.spec = spec
        self._ask = ask
        self._loss = loss

    @property
    def has_shapes(self) -> bool:
        return bool(self.spec.head_layout.heads_with_extras)

    @property
    def num_keypoints(self) -> int | None:
        shape = self.spec.head_layout.keypoint_shape
        return shape[0] if shape else None

    def attach(self, dataset: Dataset, pairs: StatedPairs) -> None:
        self.places = self._find_places(dataset)
        self.classes = pair_classes(self.spec, dataset, pairs)
        # A class that nobody annotated would have only false alarms.
        paired = sorted(set(self.classes.of_category.values()))
        num_classes = self.spec.num_classes - (self.spec.head_layout.background is not None)
        is_some = dataset.lists_all and len(paired) < num_classes
        self._ask = partial(self._ask, classes=paired if is_some else None, class_thresholds={})

    def own_options(self, settings: Settings) -> dict[str, Any]:
        own = self.spec.options or DEFAULT_OPTIONS
        if settings.max_detections > max(own.max_detections, COCO_MAX_DETECTIONS):
            return own.given | {"max_detections": settings.max_detections}
        return dict(own.given)

    def evaluate(self, batch: Sequence[Loaded], truth: list[dict[str, Any]], settings: Settings) -> Iterable[Seen]:
        heads, sizes = self._make_heads(batch)
        padding = truth[-1:] * (len(sizes) - len(truth))
        ask = partial(self._ask, heads, sizes, truth=truth + padding)
        cap = {name: value for name, value in self.own_options(settings).items() if name == "max_detections"}
        deploy = partial(ask, **cap, score_threshold=settings.score_threshold, match_iou=settings.match_iou)
        try:
            deployed = deploy(return_loss=self._loss)
        except BadArgumentError as error:  # which costs the image its loss, and not the whole run
            if not (error.field or "").startswith("truth["):
                raise
            deployed = deploy(return_loss=False)
            warn("A true box is mostly outside the image, which therefore has no loss.", "truth_outside")
        return map(Seen, ask(**vars(settings), return_loss=False), deployed)

    @abstractmethod
    def _find_places(self, dataset: Dataset) -> dict[LabelledImage, Path]: ...

    @abstractmethod
    def _make_heads(self, batch: Sequence[Loaded]) -> tuple[list[Any], list[dict[str, Any]]]:
        """Return the heads and their `images`."""


class HeadsFolder(_Decoding):
    def _find_places(self, dataset: Dataset) -> dict[LabelledImage, Path]:
        return pair_files(self.path, dataset)

    def _make_heads(self, batch: Sequence[Loaded]) -> tuple[list[Any], list[dict[str, Any]]]:
        image = batch[0].image
        return load_heads(self.places[image]), [{"height": image.height, "width": image.width}]


class Model(_Decoding):
    lacked = "photo"

    def __init__(self, network: OnnxFile, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._network = network
        self.batch = network.batch

    def _find_places(self, dataset: Dataset) -> dict[LabelledImage, Path]:
        places = {one: one.photo for one in dataset.images if one.photo and (one.error or is_file(one.photo))}
        if not places:
            example = "".join(f", such as {one.photo or one.file_name}," for one in dataset.images[:1])
            raise BadArgumentError(f"None of the annotated photos{example} is there. Give their folder as --images.")
        return places

    def load(self, image: LabelledImage) -> Loaded:
        try:
            photo = open_image(self.places[image])
        except InputError as error:
            raise BrokenPhotoError(str(error)) from None
        if photo.size != (image.width, image.height):
            raise BadArgumentError(
                f"{self.places[image]}: upright, it is {photo.width} wide by {photo.height} high, but its labels "
                f"are for {image.width} by {image.height}."
            )
        return Loaded(image, np.asarray(photo))

    def _make_heads(self, batch: Sequence[Loaded]) -> tuple[list[Any], list[dict[str, Any]]]:
        with naming_source(str(self.path)):
            return run_batch(self._network, self.spec, [one.pixels for one in batch if one.pixels is not None])


def pair_files(folder: Path, dataset: Dataset) -> dict[LabelledImage, Path]:
    """In the images' order. For `a/b.jpg`, the heads are `b.npz` or `b.jpg.npz`, in `folder` or in `folder/a`."""
    names = ImageNames([*dataset.images, *dataset.other_splits])
    files: dict[LabelledImage, Path] = {}
    for file in list_files(folder, [".npz"]):
        with naming_source(str(file)):
            name = str(file.relative_to(folder).with_suffix(""))
            image = pick_image(names.find(name), "Name it after the whole file_name, with .npz added.")
            if files.setdefault(image, file) != file:
                raise BadArgumentError(f"{files[image]} is for {describe_value(image.file_name)} too.")
    if not files:
        raise BadArgumentError(f"{folder}: it has no .npz files.")
    return {image: files[image] for image in dataset.images if image in files}
