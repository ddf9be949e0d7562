"""Record PaddlePaddle's answers into paddle.npz. Run it with `make record`."""

import itertools

import numpy as np
import paddle

from tests.recorded.cases import boxes, save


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


def matrix_nms_cases(random):
    for count, threshold in ((40, 0.125), (300, 0.375)):
        corners, scores = boxes(random, count).astype("float32"), random.random((count, 3), "float32")
        tensors = (paddle.to_tensor(corners[None]), paddle.to_tensor(scores.T[None].copy()))
        settings = {"background_label": -1, "return_index": True}
        rows, _, indices = paddle.vision.ops.matrix_nms(*tensors, threshold, threshold, -1, -1, **settings)
        arguments = {"multi_label": True, "score_threshold": threshold, "max_detections": 10_000}
        rows, indices = rows.numpy(), indices.numpy()
        answer = {"class_ids": rows[:, 0].astype(int), "scores": rows[:, 1], "indices": indices[:, 0]}
        yield "matrix_nms", {"boxes": corners[None], "scores": scores[None]}, arguments, answer


def prior_box_cases(_):
    for arguments in (
        {"min_sizes": [30]},
        {"min_sizes": [30, 55], "max_sizes": [60, 111], "aspect_ratios": [2, 3, 0.5, 1], "flip": True, "clip": True},
        {"min_sizes": [21, 45], "max_sizes": [45, 99], "aspect_ratios": [2, 3], "min_max_aspect_ratios_order": True},
        {"min_sizes": [9], "steps": [16, 24], "offset": 0.125, "variance": [0.5, 0.25, 1, 2]},
        {"min_sizes": [9], "steps": [16, 0]},
    ):
        output = paddle.vision.ops.prior_box(paddle.zeros([1, 1, 3, 5]), paddle.zeros([1, 3, 97, 130]), **arguments)
        sizes = {"feature_size": {"height": 3, "width": 5}, "image_size": {"height": 97, "width": 130}}
        yield "prior_box", {}, arguments | sizes, {"boxes": output[0].numpy(), "variances": output[1].numpy()}


def yolo_loss_cases(random):
    """No two true boxes share a cell, since Paddle's gradient would then keep only one."""
    for dtype, classes, mask, smooth, scale, mixup in (
        ("float32", 3, [0, 1], True, 1.0, False),
        ("float32", 50, [2], True, 1.25, True),
        ("float32", 1, [3, 1, 2], False, 1.0, True),
        ("float64", 2, [0, 1, 2, 3], False, 2.0, False),
    ):
        cells = np.stack(np.divmod([random.permutation(49)[:8] for _ in range(2)], 7), axis=2)
        gt_box = np.concatenate([(cells + random.random(cells.shape)) / 7, random.uniform(0.05, 0.6, cells.shape)], 2)
        gt_box[0, 2] = gt_box[1, 6:] = 0
        tensors = {
            "x": random.normal(0, 0.7, (2, len(mask) * (5 + classes), 7, 7)).astype(dtype),
            "gt_box": gt_box.astype(dtype),
            "gt_label": random.integers(0, classes, (2, 8), "int32"),
            "gt_score": (random.uniform(0.1, 1, (2, 8)) if mixup else np.ones((2, 8))).astype(dtype),
        }
        arguments = {"anchors": [10, 13, 33, 23, 30, 61, 62, 45], "anchor_mask": mask, "class_num": classes}
        arguments |= {"ignore_thresh": 0.5, "downsample_ratio": 16, "use_label_smooth": smooth, "scale_x_y": scale}
        given = {name: paddle.to_tensor(value, stop_gradient=name != "x") for name, value in tensors.items()}
        loss, loss_grad = paddle.vision.ops.yolo_loss(**given, **arguments), random.normal(size=2).astype(dtype)
        loss.backward(paddle.to_tensor(loss_grad))
        answer = {"loss": loss.numpy(), "x_grad": given["x"].grad.numpy()}
        yield "yolo_loss", tensors | {"loss_grad": loss_grad}, arguments, answer


if __name__ == "__main__":
    random, makers = (
        np.random.default_rng(0),
        (yolo_box_cases, box_coder_cases, nms_cases, prior_box_cases, yolo_loss_cases, matrix_nms_cases),
    )
    save("paddle", itertools.chain.from_iterable(make(random) for make in makers))
