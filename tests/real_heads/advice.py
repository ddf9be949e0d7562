"""Give every file to every preset whose shapes it does not fit, and follow the advice in each refusal."""

from collections import Counter

import numpy as np
import onnxruntime
from PIL import Image

from boxwright import PRESETS, Detector, ops
from boxwright.core.tensors import stored_values
from boxwright.models.preprocess import resolve_preprocessing
from boxwright.specs.matching import fits_layouts
from tests.support.advice import read_advice, refuse

GOES_WITH = {"priors": ("prior_format", "box_order", "variances", "background_class"), "anchors": ("scale_x_y",)}
"""The fields that the advice tells a user to check when they add priors or anchors of their own."""


def follow(file, advice):
    """Return the spec of a user who does as the advice says, and who knows the model's constants."""
    true_spec = Detector(**file.fields).spec
    known = {name: getattr(true_spec, name, None) for name in advice.to_add} | file.fields
    fields = advice.follow(known)
    for name in advice.to_add:
        fields |= {other: getattr(true_spec, other) for other in GOES_WITH.get(name, ()) if hasattr(true_spec, other)}
    if "anchors" in advice.to_add:
        anchors = dict(zip(true_spec.strides, true_spec.anchors, strict=True))
        fields["anchors"] = [anchors[stride] for stride in fields["strides"]]
    if "e2e-standin" in file.name and fields["family"] == "table":  # its expected boxes keep their duplicates
        fields["options"] = {"nms": "none"}
    return fields


def judge_advice(file, advice):
    """Return what following it comes to. It must also say how a known model's input is resized and scaled."""
    if advice is None:
        return "no advice"
    if advice.only_for not in (None, file.fields.get("preset")):
        return "for another model"
    fields = follow(file, advice)
    outcome = file.judge(fields)
    if outcome == "right" and "preset" in file.fields and "priors" not in advice.to_add:
        advised = Detector(**fields).spec
        true_spec = Detector(preset=file.fields["preset"]).spec
        if (advised.resize, resolve_preprocessing(advised)) != (true_spec.resize, resolve_preprocessing(true_spec)):
            return "fed wrongly"
    return outcome


def check_advice(files):
    """Return the outcomes' counts, and a line for each piece of advice that does not give the expected boxes."""
    outcomes = Counter()
    failures = []
    for file in files:
        arrays = list(map(stored_values, file.heads))
        mismatches = [name for name in PRESETS if not fits_layouts(Detector(preset=name).spec.layouts, arrays)]
        judged = {}
        for name in mismatches:
            advice = read_advice(refuse({"preset": name}, file.heads))
            if repr(advice) not in judged:
                judged[repr(advice)] = judge_advice(file, advice)
            outcome = judged[repr(advice)]
            outcomes[outcome] += 1
            if outcome != "right":
                failures.append(f"{file.name} as {name}: {outcome}: {advice}")
    return outcomes, failures


def check_models(folder, files):
    """FastestDet gets its own preset as advice, and so does the stock UltraFace, whose advice finds the face."""
    image = Image.open(folder / "astronaut.jpg")
    heads = _run(folder / "models/fastestdet.onnx", np.float32(image.resize((352, 352)))[..., ::-1] / 255)
    assert [candidate.detector["preset"] for candidate in ops.inspect(heads).candidates] == ["fastestdet"]
    for name in set(PRESETS) - {"fastestdet"}:
        assert read_advice(refuse({"preset": name}, heads)).spec["preset"] == "fastestdet", name

    heads = _run(folder / "models/ultraface-rfb-320.onnx", (np.float32(image.resize((320, 240))) - 127) / 128)
    (raw,) = [file for file in files if file.name == "ultraface.astronaut-stretch"]
    stock = raw._replace(heads=heads)
    advice = read_advice(refuse({"preset": "ssd300"}, heads))
    assert (advice.spec["preset"], judge_advice(stock, advice)) == ("ultraface", "right")


def _run(path, pixels):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None]})
