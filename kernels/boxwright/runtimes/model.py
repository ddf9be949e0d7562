"""The protocol that each runtime's models follow, and the table that picks a runtime for a file.

To add a runtime, write a class like `OnnxFile` in a file of its own, and give it a suffix in `_RUNTIMES`.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol

from boxwright.core.errors import BadArgumentError
from boxwright.core.tensors import Array
from boxwright.runtimes.onnx import OnnxFile

Shape = Sequence[int | None]
"""A tensor's shape as a model declares it. None stands for a length that may be any."""


class Model(Protocol):
    """A model file, opened by some runtime, that takes a batch of images. Its errors do not name the file."""

    input_shape: Shape
    """The four axes of the input for images, with the channels first or last."""
    input_dtype: str
    """NumPy's name for that input's type, or the runtime's own if no image has that type."""
    other_inputs: Sequence[str]
    """The names of any further inputs. A model that has some cannot be run."""
    output_shapes: Sequence[Shape]
    metadata: Mapping[str, str]

    def __init__(self, path: str | PathLike[str]) -> None:
        """Open a file, or raise an `InputError` that says why the runtime cannot."""

    def run(self, batch: Array) -> list[Array]:
        """Return the outputs for a batch of `input_shape` and `input_dtype`."""

    @staticmethod
    def list_weight_files(path: Path) -> list[Path]:
        """Return the other files that a model file keeps its weights in, without opening it in the runtime."""


_RUNTIMES: dict[str, type[Model]] = {".onnx": OnnxFile}

MODEL_SUFFIXES = tuple(_RUNTIMES)
"""The suffixes that mark a file as a model, where it could also be a spec or saved heads."""


def open_model(path: str | PathLike[str]) -> Model:
    """Open a model file in the runtime for its suffix. A file of any other name is taken for ONNX."""
    file = Path(path)
    file.open("rb").close()  # This gives the system's own words about a missing file.
    if file.suffix.lower() in (".pt", ".pth"):
        raise BadArgumentError("it is PyTorch's. Export it to ONNX first, as `yolo export format=onnx` does.")
    return _find_runtime(file)(path)


def list_model_files(path: Path) -> list[Path]:
    """Return a model's file, and any others that hold its weights."""
    return [path, *_find_runtime(path).list_weight_files(path)]


def find_batch_size(model: Model) -> int:
    """Return how many images to give a model at a time: its fixed batch, or else one."""
    return model.input_shape[0] or 1


def has_channels_last(model: Model) -> bool:
    """Return whether a model's input is `[N, H, W, C]`, and not `[N, C, H, W]`."""
    return model.input_shape[3] in (1, 3) and model.input_shape[1] not in (1, 3)


def find_input_sides(model: Model) -> Shape:
    """Return the height and the width of a model's input."""
    return model.input_shape[1:3] if has_channels_last(model) else model.input_shape[2:]


def _find_runtime(path: Path) -> type[Model]:
    return _RUNTIMES.get(path.suffix.lower(), OnnxFile)
