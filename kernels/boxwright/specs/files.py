"""Look a detector up by name, and read saved heads."""

import zipfile
import zlib
from collections.abc import Mapping
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np

from boxwright.core.errors import BadArgumentError, UnknownDetectorError, describe_value, naming_source, suggest_name
from boxwright.core.tensors import Array
from boxwright.specs.parsing import preset
from boxwright.specs.presets import PRESETS
from boxwright.specs.spec import Spec


def find_detector(detectors: Mapping[str, Spec], name: str) -> Spec:
    """Look a detector up in what `load_detectors` gave, and then among the presets."""
    if name in detectors:
        return detectors[name]
    if name in PRESETS:
        return preset(name)
    known = ", ".join(map(describe_value, islice(detectors, 10))) + (", ..." if len(detectors) > 10 else "")
    own = f" The names are {known}." if detectors else " There are no named detectors."
    hint = suggest_name(name, [*detectors, *PRESETS]) or f"{own} The presets are {', '.join(PRESETS)}."
    raise UnknownDetectorError(f"No detector is named {describe_value(name)}.{hint}", "detector")


def load_heads(path: str | PathLike[str]) -> list[Array]:
    """Read the arrays of a `.npz` file, in the order in which they were saved."""
    with naming_source(str(path), zipfile.BadZipFile, zlib.error, EOFError), Path(path).open("rb") as file:
        heads = list(np.lib.npyio.NpzFile(file).values()) if zipfile.is_zipfile(file) else None
        if heads is None or not all(isinstance(head, np.ndarray) for head in heads):  # PyTorch's files are zips too
            raise BadArgumentError("it is not a .npz file. Save the heads with numpy.savez.")
        return heads
