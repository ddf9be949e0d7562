"""An ONNX file, opened by ONNX Runtime."""

import ast
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from boxwright.core.errors import BadArgumentError, BadShapeError, describe_value, import_extra, naming_source
from boxwright.core.tensors import Array, shape_text

_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}
_ONLY_FATAL = 4  # ONNX Runtime's log level: it raises what it would otherwise also print

Shape = list[int | None]
"""None stands for a length that may be any."""


class OnnxFile:
    """A model that takes one batch of pictures. Its errors do not name the file; `naming_source` adds that."""

    def __init__(self, path: str | PathLike[str]) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        settings = runtime.SessionOptions()
        settings.log_severity_level = _ONLY_FATAL
        Path(path).open("rb").close()  # for the system's own words about a missing file
        if Path(path).suffix.lower() in (".pt", ".pth"):
            raise BadArgumentError("it is PyTorch's. Export it to ONNX first, as `yolo export format=onnx` does.")
        providers = [one for one in runtime.get_available_providers() if one == "CUDAExecutionProvider"]
        with naming_source("ONNX Runtime cannot load it", Exception):  # its errors have no narrower base
            self._session = runtime.InferenceSession(
                str(path), settings, providers=[*providers, "CPUExecutionProvider"]
            )
        inputs = self._session.get_inputs()
        if not (pictures := [one for one in inputs if len(one.shape) == 4]):
            raise BadShapeError("it has no input of four axes, for a batch of pictures.")
        self._input = pictures[0]
        self.other_inputs = [one.name for one in inputs if one.name != self._input.name]
        self.input_shape = _read_shape(self._input.shape)
        self.output_shapes = [_read_shape(output.shape) for output in self._session.get_outputs()]

    @cached_property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def read_literal(self, key: str) -> Any:
        """Return a value of the metadata that is written as a Python literal, or None. It is never evaluated."""
        try:
            return ast.literal_eval(self.metadata.get(key, "None").strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise BadArgumentError(
                f"its metadata's {key} is {describe_value(self.metadata[key])}, which is not plain data."
            ) from None

    @property
    def batch(self) -> int:
        """How many pictures to give it at a time: its fixed batch, or else one."""
        return self.input_shape[0] or 1

    @property
    def can_be_tried(self) -> bool:
        """Whether it takes nothing but pictures."""
        return not self.other_inputs

    @property
    def has_channels_last(self) -> bool:
        return self.input_shape[3] in (1, 3) and self.input_shape[1] not in (1, 3)

    @property
    def sides(self) -> Shape:
        """The input's height and width."""
        return self.input_shape[1:3] if self.has_channels_last else self.input_shape[2:]

    def describe_pixels(self) -> dict[str, str]:
        """Return the fields of `Preprocessing` that the input shows, where they are not the usual ones."""
        channels = self.input_shape[3 if self.has_channels_last else 1]
        if self._input.type not in _DTYPES or channels not in (1, 3, None):
            given = f"{self._input.type} {shape_text(self._input.shape)}"
            raise BadArgumentError(f"its input is {given}, and not grey or colour in {' or '.join(_DTYPES.values())}.")
        fields = {
            "color_order": "grey" * (channels == 1),
            "layout": "channels_last" * self.has_channels_last,
            "dtype": _DTYPES[self._input.type].replace("float32", ""),
        }
        return {name: value for name, value in fields.items() if value}

    def run(self, batch: Array) -> list[Array]:
        if self.other_inputs:
            raise BadArgumentError(
                f"it also takes {', '.join(self.other_inputs)}, so run it yourself, and call detect."
            )
        with naming_source("ONNX Runtime cannot run it", Exception):
            return list(self._session.run(None, {self._input.name: batch}))


def _read_shape(shape: list[Any]) -> Shape:
    return [length if isinstance(length, int) and length > 0 else None for length in shape]
