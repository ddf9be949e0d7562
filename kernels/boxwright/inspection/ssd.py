"""Guess at two tensors with a row for each prior."""

from collections.abc import Iterator

import numpy as np

from boxwright.core.images import Size
from boxwright.inspection.evidence import Guess, HeadSample, classes_text, within_unit
from boxwright.specs.families import Ssd
from boxwright.specs.parsing import preset
from boxwright.specs.presets import PRESET_TABLE, PRESETS
from boxwright.specs.priors import MAX_SSD_SIDE

_MAX_PRIORS = 2**19
_EMPTY_LOGIT = -1


def guesses(codes: HeadSample, scores: HeadSample, size: Size | None) -> Iterator[Guess]:
    if codes.channels != 4 or codes.grid != scores.grid or codes.grid[0] > _MAX_PRIORS:
        return
    (count,) = codes.grid
    classes = scores.channels
    reason = f"Each of {count} priors has 4 codes and {classes_text(classes)}."
    guess = Guess.of("ssd", size, classes, scores if scores.fits_either_layout else codes, reason)
    guess.points += classes <= count
    if classes == 1:
        guess.fields["background_class"] = None
    _weigh_activation(guess, scores)
    real = None if codes.is_unscaled else codes.values
    if real is not None and within_unit(real, 0.5) and real.mean() > 0.25:
        guess.weigh(-1, "The codes look like corners that the graph has decoded, which a table takes.")
    guess.missing.append("priors")
    guess.stand_ins["priors"] = np.broadcast_to(np.array([0, 0, 1, 1], np.float32), (count, 4))
    guess.caveats.append("With priors of your own, check prior_format, box_order, variances and background_class.")
    guess.presets = [name for name in PRESETS if isinstance(preset(name), Ssd) and _count_priors(name, size) == count]
    guess.points += 2 * bool(guess.presets)
    yield guess


def _weigh_activation(guess: Guess, sample: HeadSample) -> None:
    if sample.values is None:
        return
    if sample.has_probabilities(slice(1, None) if sample.channels > 1 else slice(None)):
        guess.fields["score_activation"] = "none"
        guess.weigh(0, "The scores are probabilities already.")
    elif sample.channels > 1 and np.mean(sample.values.argmax(axis=0) == 0) > 0.9:
        guess.fields["score_activation"] = "softmax"
        guess.weigh(0, "The first class nearly always wins, as a background does under a softmax.")
    else:
        guess.fields["score_activation"] = "sigmoid"
        guess.weigh(0, "No background class wins nearly every row, so each class has a sigmoid of its own.")
        if not sample.is_unscaled and np.median(sample.values.max(axis=0)) > _EMPTY_LOGIT:
            guess.weigh(-0.5, "Most rows would then hold an object.")


def _count_priors(name: str, size: Size | None) -> int:
    if size and max(size.height, size.width) > MAX_SSD_SIDE:
        return 0
    make_priors = PRESET_TABLE[name].make_priors
    return len(make_priors(size or preset(name).input_size)) if make_priors else 0
