"""Put a file's results on their images, and see which true boxes they land on, whatever their classes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from boxwright.core.geometry import ious
from boxwright.core.numerics import chunks
from boxwright.core.tensors import Array
from boxwright_cli.evaluation.annotations.dataset import Id, LabelledImage
from boxwright_cli.evaluation.results.table import ResultsTable

_MIN_IOU = 0.5

Hits = Counter[tuple[Id, Id]]
"""How many true boxes of each category have a result with each `category_id` on them."""


class Placement:
    def __init__(self, table: ResultsTable, owners: Sequence[LabelledImage]) -> None:
        """`owners` has the image for each of the table's `image_keys`."""
        self.table = table
        self.owners = owners
        positions: dict[LabelledImage, int] = defaultdict(lambda: len(positions))
        image_of = np.array([positions[image] for image in owners], int)[table.image_of]
        order = np.lexsort((-table.scores, image_of))
        self.rows = dict(zip(positions, np.split(order, np.bincount(image_of).cumsum()), strict=False))
        """Each image's results, best first, as their positions in the table."""

    def count_hits(self, to_corners: Callable[[Array], Array] | None = None) -> Hits:
        """Count the best-scoring result on each true box. `to_corners` reads rows' boxes, if not as COCO's bbox."""
        hits = Hits()
        for image, rows in self.rows.items():
            objects = [one for one in image.objects if not one.crowd]
            true_boxes = np.reshape([one.box for one in objects], (-1, 4))
            boxes = (to_corners or self.table.corners)(rows)
            for chunk in chunks(len(objects), len(rows)):
                with np.errstate(all="ignore"):
                    is_on = ious(true_boxes[chunk].T[:, :, None], boxes.T[:, None]) >= _MIN_IOU
                best = self.table.category_of[rows[is_on.argmax(axis=1)]]
                for at in np.flatnonzero(is_on.any(axis=1)).tolist():
                    hits[objects[chunk.start + at].category, self.table.category_keys[best[at]]] += 1
        return hits
