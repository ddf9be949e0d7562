"""The table that picks a runtime for a file.

To add a runtime, write a class like `OnnxFile` in a file of its own, and give it a suffix in `_RUNTIMES`.
"""

from os import PathLike
from pathlib import Path

from boxwright.core.errors import BadArgumentError
from boxwright.runtimes.model import ModelFile
from boxwright.runtimes.onnx import OnnxFile

_RUNTIMES: dict[str, type[ModelFile]] = {".onnx": OnnxFile}

MODEL_SUFFIXES = tuple(_RUNTIMES)
"""The suffixes that mark a file as a model, where it could also be a spec or saved heads."""


def open_model(path: str | PathLike[str]) -> ModelFile:
    """Open a model file in the runtime for its suffix. A file of any other name is taken for ONNX."""
    file = Path(path)
    file.open("rb").close()  # This gives the system's own words about a missing file.
    if file.suffix.lower() in (".pt", ".pth"):
        raise BadArgumentError("it is PyTorch's. Export it to ONNX first, as `yolo export format=onnx` does.")
    return _find_runtime(file)(file)


def list_model_files(path: Path) -> list[Path]:
    """Return a model's file, and any others that hold its weights."""
    return [path, *_find_runtime(path).list_weight_files(path)]


def _find_runtime(path: Path) -> type[ModelFile]:
    return _RUNTIMES.get(path.suffix.lower(), OnnxFile)
