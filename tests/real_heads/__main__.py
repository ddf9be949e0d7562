"""Check `inspect`, the presets and the hints against real models' outputs."""

import sys
from pathlib import Path

import numpy as np

from boxwright import Detector, ops
from boxwright.core.tensors import stored_values
from tests.real_heads.advice import check_advice, check_models, judge_advice
from tests.real_heads.files import load_files
from tests.real_heads.pairings import check_pairings
from tests.support.advice import Advice

PRESET_OF_MODEL = {
    "ssd-mobilenet": "ssd-mobilenet-v1",
    "ultraface": "ultraface",
    "yolov5n": "yolov5",
    "yolov8n": "yolov8",
    "yolox": "yolox",
}


def check_inspect(file):
    """The first candidate gives the expected boxes, and is the same when integers come with no scale."""
    best = ops.inspect(file.heads).candidates[0]
    unscaled = ops.inspect(list(map(stored_values, file.heads))).candidates[0]
    assert best.detector == unscaled.detector, (best, unscaled)
    assert judge_advice(file, Advice(best.detector, best.missing, best.presets, None)) == "right", best


def check_preset(file, name):
    """The preset gives the expected boxes, and has the priors that came with the model."""
    fields = {"preset": name} | {key: file.fields[key] for key in ("input_size", "normalized") if key in file.fields}
    if "priors" in file.fields:
        priors = file.fields["priors"]
        if file.fields["prior_format"] == "cycxhw":
            priors = priors[:, [1, 0, 3, 2]]
        tolerance = 0.0033 if "mobile" in name else 1e-6  # MobileNet's own are stored as uint8, in steps of 0.0065.
        np.testing.assert_allclose(Detector(**fields).spec.priors, priors, atol=tolerance)
    assert file.judge(fields) == "right"


def main(folder):
    """Run every check on the cases in that folder, print the outcomes' counts, and exit with any failures."""
    files = load_files(folder)
    for file in files:
        try:
            check_inspect(file)
            for model, name in PRESET_OF_MODEL.items():
                if file.name.startswith(model) and "preset" not in file.fields:
                    check_preset(file, name)
        except AssertionError as error:
            error.add_note(file.name)
            raise
    check_models(folder.parents[1] / "real", files)
    failures = []
    for title, check in {"each with every preset": check_pairings, "following each refusal": check_advice}.items():
        outcomes, new_failures = check(files)
        print(f"{len(files)} real files, {title}:", *(f"{count} {name};" for name, count in outcomes.items()))
        failures += new_failures
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1], "cases"))
