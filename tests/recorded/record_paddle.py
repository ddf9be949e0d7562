"""Record PaddlePaddle's answers into paddle.npz. Run it with `make record`.

The inputs are stored beside the answers, so the file does not depend on NumPy's random stream.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import paddle


def yolo_box_cases(random):
    for dtype, grid, extra in (
        ("float32", (5, 7), {}),
        ("float32", (9, 4), {"clip_bbox": False, "scale_x_y": 1.25}),
        ("float32", (3, 3), {"iou_aware": True, "iou_aware_factor": 0.25}),
        ("float64", (7, 11), {"iou_aware": True, "scale_x_y": 1.5}),
    ):
        x = random.normal(size=(2, 2 * (8 + extra.get("iou_aware", 0)), *grid)).astype(dtype)
        tensors = {"x": x, "img_size": np.array([[333, 500], [641, 97]], "int32")}
        arguments = {"anchors": [10, 13, 62, 45], "class_num": 3, "conf_thresh": 0.375, "downsample_ratio": 16, **extra}
        boxes, scores = paddle.vision.ops.yolo_box(*map(paddle.to_tensor, tensors.values()), **arguments)
        yield "yolo_box", tensors, arguments, {"boxes": boxes.numpy(), "scores": scores.numpy()}


def box_coder_cases(random):
    modes = (("encode", 0), ("decode", 0), ("decode", 1))
    for (mode, axis), normalized, variance in itertools.product(modes, (True, False), ("none", "four", "rows")):
        dtype, scale = "float64" if variance == "rows" else "float32", 1 if normalized else 100
        target = boxes(random, 3) * scale if mode == "encode" else random.normal(size=(5, 3, 4) if axis else (3, 5, 4))
        tensors = {"prior_box": (boxes(random, 5) * scale).astype(dtype), "target_box": target.astype(dtype)}
        arguments = {"code_type": f"{mode}_center_size", "box_normalized": normalized, "axis": axis}
        given = {"none": None, "four": [0.1, 0.2, 0.3, 0.4], "rows": random.uniform(0.1, 0.5, (5, 4))}[variance]
        prior, target = map(paddle.to_tensor, tensors.values())
        if variance == "rows":
            tensors["prior_box_var"], given = given, paddle.to_tensor(given)
        # The Python wrapper insists on a variance, but the operator does not.
        by_row, shared = (given, []) if variance == "rows" else (None, given or [])
        output = paddle._C_ops.box_coder(prior, by_row, target, *arguments.values(), shared)
        yield "box_coder", tensors, {**arguments, "variance": shared or None}, {"output_box": output.numpy()}


def nms_cases(random):
    for count, threshold in ((40, 0.3), (700, 0.5)):
        corners, scores = boxes(random, count).astype("float32"), random.random((count, 3), "float32")
        tensors = (paddle.to_tensor(corners[None]), paddle.to_tensor(scores.T[None].copy()))
        rows, indices, _ = paddle._C_ops.multiclass_nms3(*tensors, None, 0.25, -1, -1, threshold, True, 1.0, -1)
        order = np.argsort(-rows.numpy()[:, 1])
        arguments = {"multi_label": True, "iou_threshold": threshold, "max_detections": 10_000}
        answer = {"class_ids": rows.numpy()[order, 0].astype(int), "indices": indices.numpy()[order, 0]}
        yield "nms", {"boxes": corners[None], "scores": scores[None]}, arguments, answer


def boxes(random, count):
    corner = random.uniform(0, 0.7, (count, 2))
    return np.hstack([corner, corner + random.uniform(0.05, 0.3, (count, 2))])


if __name__ == "__main__":
    random, arrays, index = np.random.default_rng(0), {}, []
    cases = itertools.chain(yolo_box_cases(random), box_coder_cases(random), nms_cases(random))
    for at, (operator, tensors, arguments, answer) in enumerate(cases):
        index.append({"operator": operator, "arguments": arguments, "in": list(tensors), "out": list(answer)})
        arrays |= {f"{at}.in.{name}": value for name, value in tensors.items()}
        arrays |= {f"{at}.out.{name}": value for name, value in answer.items()}
    np.savez_compressed(Path(__file__).with_name("paddle.npz"), index=json.dumps(index), **arrays)
