"""A user's program, written against the first release. It prints every answer as JSON.

Its argument is a server's URL. It imports only what that release made public, so keep it as it is.
"""

import dataclasses
import inspect
import json
import sys

import numpy as np
from typer.main import get_command

import boxwright
import boxwright_client
import boxwright_service
from boxwright import Detector, InputError, Quantized, ops
from boxwright_cli.main import app
from boxwright_client import Accumulator, Client
from tests.support.family_samples import FIRST_FAMILIES as FAMILIES
from tests.support.family_samples import quantized, random_detector
from tests.support.samples import LEVEL, SSD, YOLO, random_options, ssd_heads, yolo_heads


def plain(value):
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return {"dtype": value.dtype.name, "values": value.tolist()}


def attempt(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except InputError as error:
        return [type(error).__name__, error.code, error.field]


def detections(detect):
    images = [{"height": 480, "width": 640}, {"height": 50, "width": 31}]
    for seed in range(6 * len(FAMILIES)):
        random = np.random.default_rng(seed)
        spec, heads = random_detector(random, FAMILIES[seed % len(FAMILIES)])
        if seed % 3 == 1:
            heads = [head.astype("f4") for head in heads]
        elif seed % 3 == 2 and spec["family"] != "end_to_end":
            heads = [Quantized(*quantized(head, "i2")) for head in heads]
        options = random_options(random, spec["num_classes"]) | {"max_detections": 20}
        if spec["family"] == "end_to_end":
            del options["nms"]  # The releases ignored it, and the changelog says to leave it out.
        yield attempt(detect, Detector(**spec), heads, images if seed % 2 else None, **options)
    yield detect(Detector(**YOLO, labels=["a", "b", "c"]), dict(zip("xy", yolo_heads(), strict=True)), nms="matrix")
    yield attempt(detect, Detector(**YOLO), ssd_heads())
    yield attempt(detect, Detector(**YOLO), yolo_heads(), iou_threshold=2)
    yield attempt(detect, Detector(**SSD), [head * np.nan for head in ssd_heads()])


def operators(on):
    x, (codes, logits), priors = yolo_heads()[0], ssd_heads(), np.float32(SSD["priors"])
    truth, label = [[[0.5, 0.5, 0.3, 0.6]]] * 2, [[[1, 0.1, 0.2, 0.3, 0.6]]] * 2
    yield on.yolo_box(x, [[50, 60], [70, 80]], **LEVEL)
    yield on.box_coder(priors, codes, variance=[0.1, 0.1, 0.2, 0.2], code_type="decode_center_size")
    yield on.nms(np.abs(codes).cumsum(axis=2), logits, multi_label=True)
    yield on.prior_box({"height": 2, "width": 3}, {"height": 20, "width": 30}, [4], [9], [2], flip=True)
    yield on.yolo_loss(x, truth, [[1], [2]], LEVEL["anchors"], [0, 1], 3, 0.7, 32, return_grad=True)
    yield on.yolov3_loss(x[..., :2], [[[1, 0.5, 0.5, 0.3, 0.6]]] * 2, LEVEL["anchors"], 3, 64, 0.7)
    yield on.multibox_target(priors, label, logits.transpose(0, 2, 1))
    yield on.ssd_loss(priors, label, logits.transpose(0, 2, 1), codes)
    yield [one.detector for one in on.inspect(yolo_heads()).candidates]


def evaluations(evaluate):
    truth = [{"boxes": found.boxes[:2] + 1, "class_ids": found.class_ids[:2]} for found in DETECTOR.detect(HEADS)]
    results, accumulator = evaluate(DETECTOR, HEADS, truth=truth), Accumulator()
    accumulator.add(results, truth)
    return results, accumulator.summary()


def named_parameters(function):
    """No caller can use the name of a `**keywords`, so it may give way to the keywords themselves."""
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


def interface():
    """Every public name, and the parameters of each function, method and command."""
    names = {}
    for module in (boxwright, ops, boxwright_client, boxwright_service):
        for name in module.__all__:
            value = getattr(module, name)
            names[f"{module.__name__}.{name}"] = []
            members = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else [("", value)]
            for member, function in members:
                if inspect.isfunction(function) and (member == "__init__" or not member.startswith("_")):
                    names[f"{module.__name__}.{name}.{member}"] = named_parameters(function)
    for name, command in get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts]
        names[f"boxwright {name}"] = sorted(flag if flag[0] == "-" else "an argument" for flag in flags)
    return names


DETECTOR, HEADS = Detector(**YOLO), yolo_heads()

if __name__ == "__main__":
    with Client(sys.argv[1]) as client:
        answers = {
            "in process": [*detections(Detector.detect), *operators(ops), evaluations(Detector.evaluate)],
            "through the server": [*detections(client.detect), *operators(client), evaluations(client.evaluate)],
            "by name": client.detect("street", HEADS, score_threshold=0.6),
        }
    json.dump({"file": boxwright.__file__, "answers": answers, "interface": interface()}, sys.stdout, default=plain)
