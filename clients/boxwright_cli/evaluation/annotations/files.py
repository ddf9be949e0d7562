"""Find label files, and the photos that they describe."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from boxwright import BadArgumentError
from boxwright_cli.pictures import walk_files


def relative_path(name: str) -> PurePosixPath:
    """Return a file's name in one form, whether it was written on Linux, on Windows or on a Mac."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [path for path in walk_files(folder) if path.suffix.lower() in suffixes]


def fold_stem(path: Path) -> str:
    """Return what a photo's path shares with its label file's, on a system that ignores case."""
    return str(relative_path(str(path.with_suffix("")))).casefold()


def index_by_stem(files: Iterable[Path], folder: Path) -> Mapping[str, Path]:
    index: dict[str, Path] = {}
    for file in files:
        if (other := index.setdefault(fold_stem(file.relative_to(folder)), file)) != file:
            raise BadArgumentError(f"{file}: {other} has the same name, so it is unclear which is meant.")
    return index


def swap_folder(path: Path, old: str, new: str) -> Path:
    """Replace the last folder of that name in a path, if there is one. The new one may have capitals."""
    parts = path.absolute().parts
    for at in reversed(range(1, len(parts))):
        if parts[at].casefold() == old:
            parent = Path(*parts[:at])
            twins = [one for one in (parent / new, parent / new.capitalize(), parent / new.upper()) if one.is_dir()]
            return twins[0].joinpath(*parts[at + 1 :]) if twins else path
    return path
