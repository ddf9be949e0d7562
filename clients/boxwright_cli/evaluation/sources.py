"""Where detections come from: saved heads, or a model and its photos."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwright import BadArgumentError, Evaluation
from boxwright.diagnosis.notices import Notice
from boxwright.errors import describe_value, naming_source, warn
from boxwright.models.onnx_file import OnnxFile
from boxwright.results.photos import open_photo
from boxwright.specs.files import load_heads
from boxwright.specs.options import DEFAULT_OPTIONS
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.annotations.files import list_files, relative_path
from boxwright_cli.evaluation.pairing import Classes, pair_classes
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


class Source(ABC):
    path: Path
    spec: Spec | None
    classes: Classes
    places: Mapping[LabelledImage, Path]
    """The images that it has, in the dataset's order, each with the file to name if something is wrong."""
    notices: Sequence[Notice] = ()
    batch, lacked = 1, "heads"

    @abstractmethod
    def attach(self, dataset: Dataset) -> None:
        """Set `classes` and `places`."""

    @abstractmethod
    def evaluate(self, images: Sequence[LabelledImage], truth: list[dict[str, Any]]) -> Iterable[Seen]:
        """Take up to `batch` images."""

    @property
    def own_options(self) -> dict[str, Any]:
        """The options under which the deployed results are found, where they are not the usual ones."""
        return {}


def refuse_rotated() -> BadArgumentError:
    return BadArgumentError("Rotated boxes cannot be scored: their upright hulls would give a wrong AP.")


class _Decoding(Source):
    """A source of heads. `ask` is a detector's `evaluate`."""

    spec: Spec

    def __init__(self, path: Path, spec: Spec, ask: Callable[..., list[Evaluation]], settings: Settings, loss: bool):
        if spec.head_layout.is_rotated:
            raise refuse_rotated()
        self.path, self.spec, self._ask, self._settings, self._loss = path, spec, ask, settings, loss

    def attach(self, dataset: Dataset) -> None:
        self.places, self.classes = self._find_places(dataset), pair_classes(self.spec, dataset)
        # A class that nobody annotated would have only false alarms.
        paired, background = sorted(set(self.classes.of_category.values())), self.spec.head_layout.background
        is_some = dataset.lists_all and len(paired) < self.spec.num_classes - (background is not None)
        self._ask = partial(self._ask, classes=paired if is_some else None, class_thresholds={})

    @property
    def own_options(self) -> dict[str, Any]:
        own, most = self.spec.options or DEFAULT_OPTIONS, self._settings.max_detections
        return own.given | ({"max_detections": most} if most > max(own.max_detections, 100) else {})

    def evaluate(self, images: Sequence[LabelledImage], truth: list[dict[str, Any]]) -> Iterable[Seen]:
        heads, sizes = self._load(images)
        ask, settings = (
            partial(self._ask, heads, sizes, truth=truth + truth[-1:] * (len(sizes) - len(truth))),
            self._settings,
        )
        own = {name: value for name, value in self.own_options.items() if name == "max_detections"}
        deploy = partial(ask, **own, score_threshold=settings.score_threshold, match_iou=settings.match_iou)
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
    def _load(self, images: Sequence[LabelledImage]) -> tuple[list[Any], list[dict[str, Any]]]:
        """Return the heads and their `images`."""


class HeadsFolder(_Decoding):
    def _find_places(self, dataset: Dataset) -> dict[LabelledImage, Path]:
        return pair_files(self.path, dataset)

    def _load(self, images: Sequence[LabelledImage]) -> tuple[list[Any], list[dict[str, Any]]]:
        (image,) = images
        return load_heads(self.places[image]), [{"height": image.height, "width": image.width}]


class Model(_Decoding):
    lacked = "photo"

    def __init__(self, network: OnnxFile, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._network, self.batch = network, network.batch

    def _find_places(self, dataset: Dataset) -> dict[LabelledImage, Path]:
        if not (places := {one: one.photo for one in dataset.images if one.photo and one.photo.is_file()}):
            example = "".join(f", such as {one.photo or one.file_name}," for one in dataset.images[:1])
            raise BadArgumentError(f"None of the annotated photos{example} is there. Give their folder as --images.")
        return places

    def _load(self, images: Sequence[LabelledImage]) -> tuple[list[Any], list[dict[str, Any]]]:
        photos = [open_photo(self.places[image]) for image in images]
        for image, photo in zip(images, photos, strict=True):
            if photo.size != (image.width, image.height):
                raise BadArgumentError(
                    f"{self.places[image]}: upright, it is {photo.width} wide by {photo.height} high, but its labels "
                    f"are for {image.width} by {image.height}."
                )
        with naming_source(str(self.path)):
            return run_batch(self._network, self.spec, list(map(np.asarray, photos)))


def index_names(images: Iterable[LabelledImage]) -> Mapping[str, set[LabelledImage]]:
    """Return the images by each name that may stand for one: with or without its folders and its suffix."""
    by_name = defaultdict(set)
    for image in images:
        path = relative_path(image.file_name)
        for name in (str(path), str(path.parent / path.stem), path.name, path.stem):
            by_name[name].add(image)
    return by_name


def pick_image(images: Iterable[LabelledImage], remedy: str) -> LabelledImage:
    """Return the only one."""
    if not (found := sorted(images, key=lambda image: image.file_name)):
        raise BadArgumentError("the annotations have no image of that name.")
    if len(found) > 1:
        raise BadArgumentError(
            f"it could be for {' or '.join(describe_value(one.file_name) for one in found[:2])}. {remedy}"
        )
    return found[0]


def pair_files(folder: Path, dataset: Dataset) -> dict[LabelledImage, Path]:
    """In the images' order. For `a/b.jpg`, the heads are `b.npz` or `b.jpg.npz`, in `folder` or in `folder/a`."""
    by_name, files = index_names(dataset.images), dict[LabelledImage, Path]()
    for file in list_files(folder, [".npz"]):
        with naming_source(str(file)):
            name = str(relative_path(str(file.relative_to(folder).with_suffix(""))))
            image = pick_image(by_name[name], "Name it after the whole file_name, with .npz added.")
            if files.setdefault(image, file) != file:
                raise BadArgumentError(f"{files[image]} is for {describe_value(image.file_name)} too.")
    if not files:
        raise BadArgumentError(f"{folder}: it has no .npz files.")
    return {image: files[image] for image in dataset.images if image in files}
