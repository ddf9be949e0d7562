"""Read saved heads."""

import zipfile
import zlib
from os import PathLike
from pathlib import Path

import numpy as np

from boxwright.core.errors import BadArgumentError, naming_source
from boxwright.core.tensors import Array


def load_heads(path: str | PathLike[str]) -> list[Array]:
    """Read the arrays of a `.npz` file, in the order in which they were saved."""
    with naming_source(str(path), zipfile.BadZipFile, zlib.error, EOFError), Path(path).open("rb") as file:
        heads = list(np.lib.npyio.NpzFile(file).values()) if zipfile.is_zipfile(file) else None
        if heads is None or not all(isinstance(head, np.ndarray) for head in heads):  # PyTorch's files are zips too
            raise BadArgumentError("it is not a .npz file. Save the heads with numpy.savez.")
        return heads
