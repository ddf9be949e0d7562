"""Turn a guess into what a user is told: a whole spec, what it lacks, and what it takes for granted."""

from dataclasses import replace

from boxwright.diagnosis.evidence import Guess, Tensors
from boxwright.diagnosis.guesses import are_blank
from boxwright.specs.reading import FAMILIES, preset

_YOLOX_OR_V6 = (
    "With one row a cell this may be YOLOX, whose resize is 'letterbox_top_left' and whose preprocessing has BGR from "
    "0 to 255, or a model such as YOLOv6, with 'letterbox' and RGB from 0 to 1."
)
_USUAL_INPUT = "Its resize and its preprocessing are the usual ones, so check them against how you feed the model."
_BLANK = "Each head holds one value throughout, so only the shapes speak for this. Try the outputs for a real image."


def spell_out(guess: Guess, tensors: Tensors) -> Guess:
    """Return a copy of a guess that states its `resize`, or lists that as missing, and that has all its caveats."""
    fields = {name: guess.fields[name] for name in ("preset", "family") if name in guess.fields} | guess.fields
    missing = list(guess.missing)
    caveats = list(guess.caveats)
    if fields["family"] == "yolov5_decoded" and guess.anchors == 1:
        missing += ["resize", "preprocessing"]
        caveats.append(_YOLOX_OR_V6)
    else:
        usual = preset(fields["preset"]) if "preset" in fields else FAMILIES[fields["family"]]
        fields.setdefault("resize", usual.resize)
        caveats.append(_USUAL_INPUT)
    if are_blank(tensors):
        caveats.append(_BLANK)
    return replace(guess, fields=fields, missing=missing, caveats=caveats)


def join_words(words: list[str], conjunction: str) -> str:
    """Return words as a list in a sentence, such as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
