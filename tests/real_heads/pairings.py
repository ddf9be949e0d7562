"""Give every file to every preset. Wrong boxes with no warning need an excuse."""

from collections import Counter
from itertools import product

from boxwright import PRESETS, Detector

ANCHORED = {"yolov3", "yolov5"}


def list_sizes(file):
    """Return the file's own input size, the same with its sides swapped, and half of it."""
    height = file.fields["input_size"]["height"]
    width = file.fields["input_size"]["width"]
    sides = dict.fromkeys([(height, width), (width, height), (height // 2, width // 2)])
    return [{"height": height, "width": width} for height, width in sides]


def list_specs(file):
    """Yield each preset with its own input size and classes, the file's, and some other sizes."""
    sizes = [{}, *({"input_size": size} for size in list_sizes(file))]
    class_counts = [{}]
    if "num_classes" in file.fields:
        class_counts.append({"num_classes": file.fields["num_classes"]})
    units = [{}]
    if "normalized" in file.fields:
        units.append({"normalized": True})
    for name, size, class_count, unit in product(PRESETS, sizes, class_counts, units):
        yield {"preset": name, **size, **class_count, **unit}


def find_excuse(file, fields):
    """Return the mistake, among those that docs/models.md lists as invisible, that a spec makes for this file."""
    spec = Detector(**fields).spec
    is_raw = len(file.heads) > 1
    if is_raw and {spec.family, file.fields.get("family")} <= ANCHORED:
        return "anchors"
    if spec.family == "ssd" and file.fields.get("family") == "ssd":
        return "priors"
    size = file.fields["input_size"]
    is_swapped = (spec.input_size.width, spec.input_size.height) == (size["height"], size["width"])
    if is_swapped and file.name.startswith("torchvision") and file.judge(fields | {"input_size": size}) == "right":
        return "sides swapped in heads that are noise"
    return None


def check_pairings(files):
    """Return the outcomes' counts, and a line for each pairing that is silently wrong."""
    outcomes = Counter()
    failures = []
    for file in files:
        for fields in list_specs(file):
            outcome = file.judge(fields)
            excuse = find_excuse(file, fields) if outcome == "wrong" else None
            outcomes[f"excused for {excuse}" if excuse else outcome] += 1
            if outcome == "wrong" and not excuse:
                failures.append(f"{file.name}: {fields}")
    return outcomes, failures
