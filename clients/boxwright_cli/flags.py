"""The flags that `detect` and `predict` share: which boxes are kept, and the font that they are drawn with."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from boxwright.core.geometry import Overlap
from boxwright.specs.options import NmsKind, Options


def _option(meaning: str, usual: object) -> Any:
    return Option(help=meaning, show_default=f"the spec's, or {usual}")


ScoreThreshold = Annotated[float | None, _option("The lowest score to keep.", Options.score_threshold)]
IouThreshold = Annotated[
    float | None, _option("A box is dropped if its IoU with a better box is above this.", Options.iou_threshold)
]
NmsChoice = Annotated[NmsKind | None, _option("How overlapping boxes are suppressed.", Options.nms)]
OverlapChoice = Annotated[Overlap | None, _option("How the overlap of two boxes is measured.", Options.overlap)]
MaxDetections = Annotated[int | None, _option("The most boxes for an image.", Options.max_detections)]
MultiLabel = Annotated[bool | None, _option("Let a box have several classes.", "no")]
ClassAgnostic = Annotated[bool | None, _option("Let a box suppress boxes of other classes.", "no")]
Classes = Annotated[list[str] | None, Option("--class", help="A label or an id to keep. Repeat it for more.")]
Font = Annotated[Path | None, Option(help="A font file to draw with, for labels outside ASCII.")]


def pick_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the options among a command's arguments that were given, so that the spec's hold for the others."""
    names = vars(Options())
    return {name: value for name, value in arguments.items() if name in names and value is not None}
