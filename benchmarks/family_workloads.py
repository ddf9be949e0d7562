"""A workload for each head family: real heads from a folder, or generated ones that are about as sparse."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload, Workloads
from boxwright import Detector, Quantized
from boxwright.core.tensors import Array
from boxwright.datasets.files import load_heads

_V5, _V8 = {"preset": "yolov5"}, {"preset": "yolov8"}
_FRACTIONS = {"normalized": True}
# As in the models that gave the real heads.
_INT8 = ((0.12591014802455902, 68), (0.12478968501091003, 56), (0.09453673660755157, 37))
_UINT8 = (0.0044834911823272705, 3)


def family_workloads(others: Workloads) -> dict[str, Workload]:
    heads = _real(others.folder) if others.folder else _generated(others.large.heads)
    yolox_size = dict.fromkeys(("height", "width"), 416 if others.folder else 640)
    yunet_size = {"height": 320, "width": 512} if others.folder else yolox_size
    decoded = Workload(_V8 | _FRACTIONS, heads["yolov8_decoded"])
    return {
        "`yolov8_decoded`": decoded,
        "`yolov8`": Workload(_V8, heads["yolov8"]),
        "`yolov8`, nine int8 tensors": Workload(_V8 | {"activated": True}, _split_in_nine(heads["yolov8"])),
        "`yolov5`": Workload(_V5, heads["yolov5"]),
        "`yolov5`, int8": Workload(_V5, [Quantized(q, *each) for q, each in zip(heads["int8"], _INT8, strict=True)]),
        "`yolov5_decoded`, uint8": Workload(_V5 | _FRACTIONS, [Quantized(heads["uint8"][0], *_UINT8)]),
        "`yolox`": Workload({"preset": "yolox", "input_size": yolox_size}, heads["yolox"]),
        "PicoDet": Workload({"preset": "picodet"}, heads["picodet"]),
        "YuNet": Workload({"preset": "yunet", "input_size": yunet_size}, heads["yunet"]),
        "`yolov3`": others.small,
        "`ssd`": others.ssd,
        "`end_to_end`": Workload(_V8 | {"family": "end_to_end"}, [_finished(decoded)]),
    }


def _real(folder: Path) -> dict[str, list[Array]]:
    files = {
        "yolov8_decoded": "yolov8n-decoded.street-letterbox",
        "yolov8": "yolov8n.street-letterbox",
        "yolov5": "yolov5n.street-letterbox",
        "int8": "yolov5n-int8.kitchen-letterbox",
        "uint8": "yolov5n-int8-decoded.kitchen-letterbox",
        "yolox": "yolox-nano.street-letterbox-top-left",
        "picodet": "picodet-s.walkers",
        "yunet": "yunet.group",
    }
    return {name: load_heads(folder / f"{file}.npz") for name, file in files.items()}


def _generated(anchored: list[Array]) -> dict[str, list[Array]]:
    """Every family takes its scores from the same anchored heads, with boxes that are noise."""
    random = np.random.default_rng(0)
    levels = [head.transpose(0, 2, 3, 1).copy() for head in anchored]
    rows = np.concatenate([level.reshape(1, -1, 85) for level in levels], axis=1)
    rows[..., 4:] = 1 / (1 + np.exp(-rows[..., 4:]))
    offsets = rows[:, ::3].copy()
    rows[..., :4] = random.uniform(0.02, [1, 1, 0.3, 0.3], rows[..., :4].shape)
    scores = rows[:, ::3, 4:5] * rows[:, ::3, 5:]
    bins_and_logits = np.dstack([random.normal(0, 2, (1, 8400, 64)), np.log(scores)]).astype(np.float32)
    parts = _split(bins_and_logits, 6400, 8000)
    return {
        "yolov8_decoded": [np.dstack([rows[:, ::3, :4], scores]).transpose(0, 2, 1).copy()],
        "yolov8": [part.reshape(1, side, side, -1) for part, side in zip(parts, (80, 40, 20), strict=True)],
        "yolov5": levels,
        "int8": [_quantise(level, *each, np.int8) for level, each in zip(levels, _INT8, strict=True)],
        "uint8": [_quantise(rows, *_UINT8, np.uint8)],
        "yolox": [offsets],
        "picodet": [
            *_split(scores[:, -2125:], 1600, 2000, 2100),
            *_split(bins_and_logits[:, :2125, :32], 1600, 2000, 2100),
        ],
        "yunet": [
            part
            for own in (offsets[..., 5:].max(2, keepdims=True), offsets[..., 4:5], offsets[..., :4], offsets[..., :10])
            for part in _split(own, 6400, 8000)
        ],
    }


def _split(rows: Array, *ends: int) -> list[Array]:
    return [part.copy() for part in np.split(rows, ends, axis=1)]


def _split_in_nine(levels: list[Array]) -> list[Quantized]:
    """Each level's distances, probabilities and their sum, in int8 with channels first, as Rockchip's export has."""
    heads = []
    for level in levels:
        bins, logits = np.split(level.transpose(0, 3, 1, 2), [64], axis=1)
        scores = 1 / (1 + np.exp(-logits))
        parts = (bins, 1 / 8, 0), (scores, 1 / 255, -128), (scores.sum(axis=1, keepdims=True), 1 / 255, -128)
        heads += [
            Quantized(_quantise(values, scale, zero, np.int8).copy(), scale, zero) for values, scale, zero in parts
        ]
    return heads


def _quantise(values: Array, scale: float, zero_point: int, dtype: Any) -> Array:
    integers: Array = np.rint(values / scale + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return integers.astype(dtype)


def _finished(workload: Workload) -> Array:
    """`[1, 300, 6]`, as a detector that needs no NMS would give for the same scene."""
    (found,) = Detector(**workload.spec).detect(workload.heads, score_threshold=1e-4, multi_label=True, clip=False)
    return np.column_stack([found.boxes, found.scores, found.class_ids]).astype(np.float32)[None]
