"""Count the verdicts of `boxwright check` on real models, with the right spec and with each kind of mistake.

    python -m benchmarks.check MODELS_FOLDER IMAGE...

Each model is checked on each image alone. Its right spec is the one that its file settles, or else the one that
`check` proves on all the images together, so compare that one with its maker's code first.
"""

import argparse
import hashlib
import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import print_table
from boxwright import Model
from boxwright.core import Array, MissingFieldError, as_mapping
from boxwright.models.check import check_spec, load_sample
from boxwright.models.check.rivals import Convention, find_convention, list_conventions
from boxwright.runtimes import is_model_path, open_model
from boxwright.specs import Spec

RIGHT = "None"
VERDICTS = ("right", "wrong", "undecided")


class RememberingModel:
    """A model file that runs each batch once, since the mistakes on one image share most of their runs."""

    def __init__(self, path: Path) -> None:
        self._model = open_model(path)
        self._outputs: dict[bytes, list[Array]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def run(self, batch: Array, other_inputs: Mapping[str, Array]) -> list[Array]:
        """Return the model's outputs for a batch."""
        key = hashlib.sha1(batch.tobytes()).digest()
        if key not in self._outputs:
            self._outputs[key] = self._model.run(batch, other_inputs)
        return self._outputs[key]


def find_right_spec(path: Path, images: list[Array]) -> Spec:
    """Return the spec that a file settles, or else the one that `check` proves."""
    try:
        return Model(path).detector.spec
    except MissingFieldError:
        proven = check_spec(open_model(path), images, {}).detector
        if proven is None:
            raise
        return Model(path, **proven).detector.spec


def list_mistakes(spec: Spec) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the fields of each mistake that this spec has room for."""
    fields = as_mapping(spec)
    if "cell_offset" in fields:
        yield "`cell_offset`", {"cell_offset": 0.5 - fields["cell_offset"]}
    if hasattr(spec, "box_order"):
        yield "x and y swapped", {"box_order": "xywh" if spec.box_order == "yxhw" else "yxhw"}
    if fields.get("box_format") == "xyxy":
        yield "x and y swapped", {"box_format": "yxyx"}
    if fields.get("variances") == (0.1, 0.1, 0.2, 0.2):
        yield "Variances swapped", {"variances": (0.2, 0.2, 0.1, 0.1)}
        yield "All variances 0.1", {"variances": (0.1, 0.1, 0.1, 0.1)}
    right = find_convention(spec)
    assert right is not None
    stated = fields.get("preprocessing", {})
    yield "RGB for BGR, or the reverse", {"preprocessing": stated | right.swap_colors()._asdict()}
    for common in list_conventions(spec):
        other = common if common.color_order == right.color_order else common.swap_colors()
        if not other.is_like(right):
            name = "Another mean and std" if _has_similar_range(other, right) else "0 to 255 for 0 to 1, or the reverse"
            yield name, {"preprocessing": stated | other._asdict()}


def _has_similar_range(first: Convention, second: Convention) -> bool:
    return bool(0.1 < np.mean(first.std) / np.mean(second.std) < 10)


def main() -> None:
    """Print a line for each check as it ends, and then the manual's two tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="A folder of model files.")
    parser.add_argument("images", type=Path, nargs="+")
    arguments = parser.parse_args()
    images = {path.name: next(load_sample([path], print)) for path in arguments.images}
    blanks = {
        "A black image": np.zeros((480, 640, 3), np.uint8),
        "Noise": np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8),
    }

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    model_rows = []
    for path in filter(is_model_path, sorted(arguments.models.iterdir())):
        spec = find_right_spec(path, list(images.values()))
        right = as_mapping(spec) | {"assumed": None}
        seconds = []
        verdicts = []
        for image_name, image in (images | blanks).items():
            model: Any = RememberingModel(path)
            mistakes = [] if image_name in blanks else list(list_mistakes(spec))
            for name, mistake in [(RIGHT, {}), *mistakes]:
                start = time.perf_counter()
                result = check_spec(model, [image], right | mistake)
                if name == RIGHT and image_name in images:  # It comes first, so the model remembers nothing yet.
                    seconds.append(time.perf_counter() - start)
                    verdicts.append(result.verdict)
                counts[f"None, on {image_name.lower()}" if image_name in blanks else name][result.verdict] += 1
                figures = result.agreement, result.confidence, json.dumps(result.changes)
                print(path.name, image_name, name, json.dumps(mistake), result.verdict, *figures, sep="\t", flush=True)
        model_rows.append((f"`{path.name}`", *verdicts, f"{statistics.mean(seconds):.1f}"))

    rows = [(name, str(count.total()), *(str(count[key]) for key in VERDICTS)) for name, count in counts.items()]
    print_table([("Mistake", "Checks", *(f"`{verdict}`" for verdict in VERDICTS)), *rows])
    print_table([("Model", *images, "Seconds"), *model_rows])


if __name__ == "__main__":
    main()
