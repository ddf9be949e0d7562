"""Find label files, and the photos that they describe."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from boxwright import BadArgumentError
from boxwright.core.errors import naming_source
from boxwright_cli.pictures import walk_files


def relative_path(name: str) -> PurePosixPath:
    """Return a file's name in one form, whether it was written on Linux, on Windows or on a Mac."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this never raises, whatever name a label file held."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, this never raises, whatever name a label file held."""
    return os.path.isdir(path)  # noqa: PTH112


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in walk_files(folder) if path.suffix.lower() in suffixes]


def read_text(path: Path) -> str:
    with naming_source(str(path)):
        return path.read_text("utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank, without the spaces around them."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def list_endings(folder: Path, name: str) -> Iterator[Path]:
    """Yield the places in `folder` where another machine's path may be: `a/b/c`, then `b/c`, then `c`."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        yield folder.joinpath(*parts[start:])


def fold_path(name: str) -> str:
    """Return what two spellings of a path share, on a system that ignores case."""
    return str(relative_path(name)).casefold()


def fold_stem(path: Path) -> str:
    """Return what a photo's path shares with its label file's, on a system that ignores case."""
    return fold_path(str(path.parent / path.stem))


def index_by_stem(files: Iterable[Path], folder: Path) -> Mapping[str, Path]:
    index: dict[str, Path] = {}
    for file in files:
        other = index.setdefault(fold_stem(file.relative_to(folder)), file)
        if other != file:
            raise BadArgumentError(f"{file}: {other} has the same name, so it is unclear which is meant.")
    return index


def swap_folder(path: Path, old: str, new: str) -> Path:
    """Replace the last folder of that name in a path, if there is one. The new one may have capitals."""
    parts = path.absolute().parts
    for at in reversed(range(1, len(parts))):
        if parts[at].casefold() == old:
            parent = Path(*parts[:at])
            spellings = (parent / new, parent / new.capitalize(), parent / new.upper())
            twin = next(filter(is_folder, spellings), None)
            return twin.joinpath(*parts[at + 1 :]) if twin else path
    return path
