"""Find the labelled image that a name stands for."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from boxwright import BadArgumentError
from boxwright.core.errors import describe_value
from boxwright_cli.evaluation.annotations.dataset import Id, LabelledImage
from boxwright_cli.evaluation.annotations.files import relative_path

_MAX_DIGITS = 255
"""No file's name is longer."""


class ImageNames:
    """Images by each name that may stand for one: with or without its folders and its suffix."""

    def __init__(self, images: Iterable[LabelledImage]) -> None:
        self._by_path: dict[str, set[LabelledImage]] = defaultdict(set)
        self._by_base_name: dict[str, set[LabelledImage]] = defaultdict(set)
        self._by_number: dict[int, set[LabelledImage]] = defaultdict(set)
        for image in images:
            path = relative_path(image.file_name)
            self._by_path[str(path)].add(image)
            self._by_path[str(path.parent / path.stem)].add(image)
            self._by_base_name[path.name].add(image)
            self._by_base_name[path.stem].add(image)
            if path.stem.isdecimal() and len(path.stem) <= _MAX_DIGITS:
                self._by_number[int(path.stem)].add(image)

    def find(self, name: Id) -> set[LabelledImage]:
        """Return the images with that path, or else with that base name. The number 7 stands for `007.jpg` too."""
        if isinstance(name, int):
            return self._by_number.get(name, set())
        path = str(relative_path(name))
        return self._by_path.get(path) or self._by_base_name.get(path, set())

    def find_photo(self, file_name: str) -> set[LabelledImage]:
        """Return the images that a photo could be, whose path may have lost its folders, or be another machine's."""
        path = relative_path(file_name)
        for start in range(len(path.parts) - 1):
            ending = str(PurePosixPath(*path.parts[start:]))
            if ending in self._by_path:
                return self._by_path[ending]
        return self._by_base_name.get(path.name) or self._by_base_name.get(path.stem, set())


def pick_image(images: Iterable[LabelledImage], remedy: str) -> LabelledImage:
    """Return the only one."""
    found = sorted(images, key=lambda image: image.file_name)
    if not found:
        raise BadArgumentError("the annotations have no image of that name.")
    if len(found) > 1:
        choices = " or ".join(describe_value(one.file_name) for one in found[:2])
        raise BadArgumentError(f"it could be for {choices}. {remedy}")
    return found[0]
