"""Step through the pages of a TIFF or the frames of an animation, leaving out previews and masks."""

from collections.abc import Iterator
from itertools import count

from PIL import ExifTags, Image, TiffImagePlugin

from boxwright.errors import BadArgumentError

_TIFF_OVERVIEW_OR_MASK = 0b101
"""The bits of a TIFF's `NewSubfileType` that mark a smaller copy of a page, or its transparency."""


def seek_pages(file: Image.Image) -> Iterator[bool]:
    """Move an open file to each of its pages in turn, and yield True there. Most files have one."""
    if isinstance(file, TiffImagePlugin.TiffImageFile):
        yield from _seek_tiff_pages(file)
        return
    first = (file.size, file.mode)
    yield True
    if file.format == "PSD":  # whose frames are the layers of its one image
        return
    for frame in range(1, getattr(file, "n_frames", 1)):
        file.seek(frame)
        is_attachment = file.format == "MPO" and (file.size, file.mode) != first  # a camera's preview or gain map
        if not is_attachment:
            yield True


def _seek_tiff_pages(file: TiffImagePlugin.TiffImageFile) -> Iterator[bool]:
    has_page = False
    for frame in count():
        try:
            file.seek(frame)
        except EOFError:
            break
        except SyntaxError:  # Pillow has no mode for a mask, but has read its tags
            if not _is_overview_or_mask(file):
                raise
        if not _is_overview_or_mask(file):
            has_page = True
            yield True
    if not has_page:
        raise BadArgumentError("Pillow can read only its preview. Export it as a JPEG, a PNG or a plain TIFF.")


def _is_overview_or_mask(file: TiffImagePlugin.TiffImageFile) -> bool:
    return bool(file.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_OVERVIEW_OR_MASK)
