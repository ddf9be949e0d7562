"""Give every file to every preset, and follow every hint. Wrong boxes with no warning need an excuse."""

from collections import Counter
from itertools import product

from boxwright import PRESETS, Detector
from boxwright.diagnosis.hints import find_fix

ANCHORED, OPEN = {"yolov3", "yolov5"}, ("anchors", "priors")


def list_sizes(file):
    """Return the file's own input size, the same with its sides swapped, and half of it."""
    height, width = (file.fields["input_size"][side] for side in ("height", "width"))
    sides = dict.fromkeys([(height, width), (width, height), (height // 2, width // 2)])
    return [{"height": height, "width": width} for height, width in sides]


def list_specs(file):
    """Yield each preset with its own input size and classes, the file's, and some other sizes."""
    sizes = {}, *({"input_size": size} for size in list_sizes(file))
    classes = {}, *({"num_classes": file.fields[name]} for name in ("num_classes",) if name in file.fields)
    units = {}, *[{"normalized": True}] * ("normalized" in file.fields)
    for name, *overrides in product(PRESETS, sizes, classes, units):
        yield {"preset": name} | {key: value for one in overrides for key, value in one.items()}


def find_excuse(file, fields):
    """Return the mistake, among those that docs/models.md lists as invisible, that a spec makes for this file."""
    spec = Detector(**fields).spec
    is_raw = len(file.heads) > 1
    if is_raw and {spec.family, file.fields.get("family")} <= ANCHORED:
        return "anchors"
    if spec.family == file.fields.get("family") == "ssd":
        return "priors"
    size = file.fields["input_size"]
    is_swapped = (spec.input_size.width, spec.input_size.height) == (size["height"], size["width"])
    if is_swapped and file.name.startswith("torchvision") and file.judge(fields | {"input_size": size}) == "right":
        return "sides swapped in heads that are noise"
    return None


def fill_in(file, fields, missing, presets):
    """Return a guessed spec with its first preset, and with the truth for whatever else it leaves open."""
    known = {"num_classes": 80} | file.fields
    own = {name: known[name] for name in missing if name in known and not (presets and name in OPEN)}
    return fields | own | ({"preset": presets[0]} if presets else {})


def list_hints(file):
    """Return the specs that the hints lead to. A hint depends on the refused spec's family and input size."""
    specs = [Detector(preset=name).spec for name in ("yolov3", "yolov5", "yolov8", "ssd300")]
    specs += [Detector(preset="yolox", input_size=size).spec for size in list_sizes(file)]
    guesses = filter(None, (find_fix(spec, file.heads) for spec in specs))
    return [fill_in(file, guess.fields, guess.missing, guess.presets) for guess in guesses]


def check_pairings(files):
    """Return the outcomes' counts, and a line for each pairing that is silently wrong."""
    outcomes, faults = Counter(), []
    for file in files:
        for kind, specs in (("", list_specs(file)), ("hints ", list_hints(file))):
            for fields in specs:
                if (outcome := file.judge(fields)) == "wrong":
                    if excuse := find_excuse(file, fields):
                        outcome = f"excused for {excuse}"
                    else:
                        faults.append(f"{file.name}: {kind}{ {key: fields[key] for key in fields if key not in OPEN} }")
                outcomes[kind + outcome] += 1
    return outcomes, faults
