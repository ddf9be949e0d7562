"""A COCO results file, as a source of detections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwright import Detections
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source
from boxwright.core.ground_truth import GroundTruth
from boxwright.core.validation import parse
from boxwright.evaluation.matching import compare
from boxwright.specs.spec import Spec
from boxwright_cli.evaluation.annotations.bboxes import check_bboxes, corners_error, could_be_corners
from boxwright_cli.evaluation.annotations.dataset import Dataset
from boxwright_cli.evaluation.pairing import StatedPairs
from boxwright_cli.evaluation.results.category_ids import MEANINGS, CategoryIds, Reading, read_category_ids
from boxwright_cli.evaluation.results.image_ids import ImageIds, place_results
from boxwright_cli.evaluation.results.table import ResultsTable
from boxwright_cli.evaluation.shapes import find_first_of_each_class
from boxwright_cli.evaluation.sources import Loaded, Seen, Settings, Source

_MIN_HITS_FOR_CORNERS = 3


class ResultsFlags(NamedTuple):
    """What the user stated about a results file."""

    skip_absent: bool
    image_ids: ImageIds | None
    category_ids: CategoryIds | None


class ResultsFile(Source):
    """As in COCO's own code, an image that is not in the file had no detections, and the cap is for each class."""

    lacked = "results"

    def __init__(self, path: Path, spec: Spec | None, flags: ResultsFlags) -> None:
        self.path = path
        self.spec = spec
        self._flags = flags
        self._table = ResultsTable(path)

    @property
    def has_shapes(self) -> bool:
        return self._table.has_masks or self._table.num_keypoints is not None

    @property
    def num_keypoints(self) -> int | None:
        return self._table.num_keypoints

    def attach(self, dataset: Dataset, pairs: StatedPairs) -> None:
        with naming_source(str(self.path)):
            self._placement = place_results(self._table, dataset, self._flags.image_ids)
            bbox_warnings = self._check_bboxes()
            reading = read_category_ids(self._placement, dataset, self.spec, pairs, self._flags.category_ids)
        self._set_classes(reading)
        images = dataset.images
        if self._flags.skip_absent:
            images = [image for image in images if image in self._placement.rows]
        self.places = dict.fromkeys(images, self.path)
        self.notices = [*bbox_warnings, *self._report_absent(), *self._report_unknown_names(reading)]
        self.id_rule = MEANINGS[reading.name]

    def evaluate(self, batch: Sequence[Loaded], truth: list[dict[str, Any]], settings: Settings) -> Iterator[Seen]:
        rows = self._placement.rows.get(batch[0].image, np.empty(0, int))
        kept = rows[find_first_of_each_class(self._class_ids[rows], settings.max_detections)]
        table = self._table
        is_truncated = len(kept) < len(rows)
        found = Detections(table.corners(kept), table.scores[kept], self._class_ids[kept], is_truncated)
        true_boxes = parse(GroundTruth, truth[0])
        true_boxes.check("truth")
        with np.errstate(all="ignore"):
            evaluation = compare(replace(found, **table.shapes(kept)), true_boxes, settings.match_iou)
        yield Seen(evaluation, evaluation, table.bboxes[kept, 2:])

    def _set_classes(self, reading: Reading) -> None:
        """A `category_id` with no category gets a class of its own, in which every result is false."""
        labels = list(reading.classes.labels)
        class_ids = []
        for key, class_id in reading.class_of.items():
            class_ids.append(len(labels) if class_id is None else class_id)
            if class_id is None:
                labels.append(str(key))
        self.classes = reading.classes._replace(labels=labels)
        self._class_ids = np.array(class_ids, np.int32)[self._table.category_of]

    def _check_bboxes(self) -> list[CallWarning]:
        """Beside the checks of any COCO file, results can be tried against the true boxes."""
        table = self._table
        sizes = np.reshape([(image.width, image.height) for image in self._placement.owners], (-1, 2))[table.image_of]
        has_size = sizes.all(axis=1)
        bboxes = table.bboxes[has_size]
        if could_be_corners(bboxes, sizes[has_size]):
            as_sizes = self._placement.count_hits().total()
            as_corners = self._placement.count_hits(lambda rows: table.bboxes[rows]).total()
            if as_corners >= max(2 * as_sizes, _MIN_HITS_FOR_CORNERS):
                raise corners_error(f"as corners they land on {as_corners:,} true boxes, and otherwise on {as_sizes:,}")
        return check_bboxes(str(self.path), bboxes, sizes[has_size])

    def _report_absent(self) -> list[CallWarning]:
        absent = [image for image in self.places if image not in self._placement.rows]
        missed = sum(bool(image.objects) and not image.error for image in absent)
        if not missed:
            return []
        message = f"{missed:,} of the images with objects are not in it, so all those are missed"
        return [CallWarning("absent_images", f"{self.path}: {message}. If they were not run, add --skip-absent.")]

    def _report_unknown_names(self, reading: Reading) -> list[CallWarning]:
        names = [key for key, class_id in reading.class_of.items() if class_id is None and isinstance(key, str)]
        if not names:
            return []
        message = f"{len(names):,} of its classes, such as {describe_value(names[0])}, are not in the annotations"
        return [CallWarning("unknown_classes", f"{self.path}: {message}. If one has another name there, give --pair.")]
