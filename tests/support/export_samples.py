"""Unusual exports, each beside the spec and the heads of a usual one that must give the same boxes."""

import numpy as np

SIZE = {"height": 64, "width": 96}
GRIDS = (8, 12), (4, 6), (2, 3)


def _probabilities(random, shape):
    return (random.random(shape) ** 40).astype("f4")


def split_levels(classes, with_sums=False, reg_max=16):
    """YOLOv8's distances and probabilities for each level, as an NPU gives them."""
    random, heads = np.random.default_rng(0), []
    for grid in GRIDS:
        scores = _probabilities(random, (2, classes, *grid))
        heads += [random.normal(3, 1, (2, 4 * reg_max, *grid)).astype("f4"), scores]
        heads += [scores.sum(axis=1, keepdims=True)] * with_sums
    return heads


def decoded(classes, rows=126):
    """`[2, 4 + classes, rows]`, in pixels."""
    random = np.random.default_rng(0)
    return np.hstack([random.uniform(8, 60, (2, 4, rows)), _probabilities(random, (2, classes, rows))]).astype("f4")


def _flatten(levels):
    return np.dstack([level.reshape(*level.shape[:2], -1) for level in levels])


def _list_exports():
    def spec(name, classes=5, **more):
        return {"preset": name, "input_size": SIZE, "num_classes": classes, **more}

    def joined(heads):
        return [np.hstack(heads[at : at + 2]) for at in (0, 2, 4)]

    v8, six = spec("yolov8", activated=True), split_levels(5)
    yield "six, in any order", v8, six[::-1], v8, joined(six)
    yield (
        "six, each in its own layout",
        v8,
        [*six[:3], *(head.transpose(0, 2, 3, 1) for head in six[3:])],
        v8,
        joined(six),
    )
    yield "six, flattened", v8, [_flatten([head]).transpose(0, 2, 1) for head in six], v8, joined(six)
    yield "two", v8, [_flatten(six[1::2]), _flatten(six[::2])], v8, joined(six)
    yield "nine", v8, split_levels(5, with_sums=True), v8, joined(six)
    for classes, with_sums in ((64, False), (1, True)):
        own = spec("yolov8", classes, activated=True)
        yield f"tied, with {classes}", own, split_levels(classes, with_sums), own, joined(split_levels(classes))

    v8, output = spec("yolov8"), decoded(5)
    yield "decoded apart", v8, [output[:, 4:], output[:, :4]], v8, [output]
    for name, head in {"second": output[:, None], "last": output[..., None], "first": output[None]}.items():
        yield f"a spare {name} axis", v8, [head], v8, [output]
    yield "no batch axis", v8, [output[0].T], v8, [output[:1]]

    v5, rows = spec("yolov5"), decoded(6, 378).transpose(0, 2, 1) ** ([1] * 4 + [0.1] * 6)
    yield "with raw grids", v5, [*(np.zeros((2, 3, *grid, 10), "i1") for grid in GRIDS), rows], v5, [rows]
    levels = [np.hstack([head[:, :4] - 3, head[:, -6:] ** 0.1]) for head in joined(split_levels(6))]
    yield "yolox by level", spec("yolox"), levels, spec("yolox"), [_flatten(levels)]

    v26, output = spec("yolo26", 2), decoded(2)
    yield "yolo26, decoded", v26, [output], spec("yolov8", 2), [output]
    yield "yolo26, decoded apart", v26, [output[:, :4], output[:, 4:]], spec("yolov8", 2), [output]
    rows = np.float32([[[5, 5, 30, 30, 0.9, 1], [6, 5, 30, 30, 0.8, 1]]])
    yield "yolo26, end to end", v26, [rows], spec("yolov8", 2, family="end_to_end"), [rows]
    six, usual = split_levels(2, reg_max=1), spec("yolov8", 2, reg_max=1, activated=True)
    yield "yolo26, raw", v26 | {"activated": True}, six, usual, joined(six)

    rows = decoded(5, 100).transpose(0, 2, 1) / np.float32([64] * 4 + [1] * 5)
    usual = spec("yolov8", normalized=True, options={"nms": "none", "multi_label": True})
    yield "rtdetr, from Ultralytics", spec("rtdetr"), [rows], usual, [rows]


EXPORTS = {name: parts for name, *parts in _list_exports()}
