"""Check `inspect`, the presets and the hints against real models' outputs."""

import sys
from pathlib import Path

import numpy as np

from boxwright import Detector, ops
from boxwright.core.tensors import stored_values
from tests.advice import Advice
from tests.real_heads.advice import check_advice, check_models, judge_advice
from tests.real_heads.files import load_files
from tests.real_heads.pairings import check_pairings

PRESET_OF_MODEL = {
    "ssd-mobilenet": "ssd-mobilenet-v1",
    "ultraface": "ultraface",
    "yolov5n": "yolov5",
    "yolov8n": "yolov8",
    "yolox": "yolox",
}


def check_inspect(file):
    """The first candidate gives the true boxes, and is the same when integers come with no scale."""
    best = ops.inspect(file.heads).candidates[0]
    unscaled = ops.inspect(list(map(stored_values, file.heads))).candidates[0]
    assert best.detector == unscaled.detector, (best, unscaled)
    assert judge_advice(file, Advice(best.detector, best.missing, best.presets, None)) == "right", best


def check_preset(file, name):
    fields = {"preset": name} | {key: file.fields[key] for key in ("input_size", "normalized") if key in file.fields}
    if "priors" in file.fields:
        priors = file.fields["priors"][:, [1, 0, 3, 2] if file.fields["prior_format"] == "cycxhw" else slice(None)]
        # MobileNet's own are stored as uint8, in steps of 0.0065.
        np.testing.assert_allclose(Detector(**fields).spec.priors, priors, atol=0.0033 if "mobile" in name else 1e-6)
    assert file.judge(fields) == "right"


def main(folder):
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
    faults = []
    for title, check in {"each with every preset": check_pairings, "following each refusal": check_advice}.items():
        outcomes, own_faults = check(files)
        print(f"{len(files)} real files, {title}:", *(f"{count} {name};" for name, count in outcomes.items()))
        faults += own_faults
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1], "cases"))
