"""A small request for each operator, shown in /docs. The tests send every one."""

from typing import Any

_YOLO = {
    "family": "yolov3",
    "input_size": {"height": 32, "width": 64},
    "num_classes": 1,
    "strides": [32],
    "anchors": [[[20, 24]]],
    "labels": ["cat"],
}
_YOLO_HEAD = [[[[0, 0]], [[0, 0]], [[0, 0]], [[0, 0]], [[3, -9]], [[4, 0]]]]  # [1, 5+1, 1, 2]
_PRIORS = [[0.1, 0.1, 0.5, 0.5], [0.4, 0.4, 0.9, 0.9]]
_SSD_TRUTH = {"anchor": _PRIORS, "label": [[[0, 0.1, 0.1, 0.5, 0.6], [-1, 0, 0, 0, 0]]], "cls_pred": [[[0, 3], [2, 0]]]}

EXAMPLES: dict[str, dict[str, dict[str, Any]]] = {
    "detect": {
        "yolov3": {
            "detector": _YOLO,
            "heads": [_YOLO_HEAD],
            "images": [{"height": 320, "width": 640}],
            "options": {"score_threshold": 0.25},
        },
        "ssd": {
            "detector": {
                "family": "ssd",
                "input_size": {"height": 300, "width": 300},
                "num_classes": 3,
                "priors": _PRIORS,
            },
            "heads": [[[[0.5, 0, 0, 0], [0, 0, 1, 1]]], [[[0, 4, 0], [5, 0, 0]]]],
        },
        "a preset with overrides, and a quantised head": {
            "detector": {"preset": "yolov8", "num_classes": 2, "labels": ["cat", "dog"], "normalized": True},
            "heads": [{"dtype": "uint8", "shape": [1, 6, 1], "data": [128, 128, 64, 32, 3, 230], "scale": 1 / 256}],
            "options": {"nms": "matrix"},
        },
    },
    "evaluate": {
        "one hit and one miss": {
            "detector": _YOLO,
            "heads": [_YOLO_HEAD],
            "images": [{"height": 320, "width": 640}],
            "truth": [
                {"boxes": [[55, 40, 265, 290], [400, 50, 600, 250]], "class_ids": [0, 0], "crowd": [False, False]}
            ],
            "loss_options": {"ignore_thresh": 0.7},
        },
    },
    "inspect": {
        "two finished detections": {
            "heads": [[[[10, 20, 110, 220, 0.9, 16], [300, 40, 380, 90, 0.4, 2]]]],
            "input_size": {"height": 640, "width": 640},
        }
    },
    "nms": {
        "two rivals and a loner": {
            "boxes": [[[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]],
            "scores": [[[0.9], [0.8], [0.7]]],
            "options": {"iou_threshold": 0.5},
        }
    },
    "yolo_box": {
        "flat list": {
            "x": {"dtype": "float32", "shape": [1, 6, 1, 1], "data": [0, 0, 0, 0, 3, 4]},
            "img_size": [[320, 320]],
            "anchors": [20, 24],
            "class_num": 1,
            "conf_thresh": 0.25,
            "downsample_ratio": 32,
        }
    },
    "box_coder": {
        "encode": {"prior_box": _PRIORS, "target_box": [[0.2, 0.2, 0.6, 0.7]], "variance": [0.1, 0.1, 0.2, 0.2]},
        "decode, from base64": {
            "prior_box": _PRIORS,
            "target_box": {"dtype": "float16", "shape": [1, 2, 4], "data": "ADgAAAAAAAAAAAAAADwAPA=="},
            "code_type": "decode_center_size",
        },
    },
    "prior_box": {
        "two cells": {
            "feature_size": {"height": 1, "width": 2},
            "image_size": {"height": 100, "width": 200},
            "min_sizes": [40],
            "max_sizes": [90],
            "aspect_ratios": [2],
            "flip": True,
            "steps": [100, 100],
        }
    },
    "yolo_loss": {
        "a box and a row of padding": {
            "x": _YOLO_HEAD,
            "gt_box": [[[0.25, 0.5, 0.3, 0.7], [0, 0, 0, 0]]],
            "gt_label": [[0, 0]],
            "anchors": [20, 24, 50, 30],
            "anchor_mask": [0],
            "class_num": 1,
            "ignore_thresh": 0.7,
            "downsample_ratio": 32,
            "gt_score": [[0.8, 0]],
            "return_masks": True,
            "return_grad": True,
            "loss_grad": [1],
        }
    },
    "yolov3_loss": {
        "one cell": {
            "x": {"dtype": "float32", "shape": [1, 6, 1, 1], "data": [0, 0, 0, 0, 3, 4]},
            "gt_box": [[[0, 0.5, 0.5, 0.6, 0.7]]],
            "anchors": [20, 24],
            "class_num": 1,
            "img_height": 32,
            "ignore_thresh": 0.7,
        }
    },
    "multibox_target": {"with mining": {**_SSD_TRUTH, "negative_mining_ratio": 3, "variances": [0.1, 0.1, 0.2, 0.2]}},
    "ssd_loss": {"two anchors": {**_SSD_TRUTH, "loc_pred": [[[0, 1, 0, 1], [0, 0, 0, 0]]]}},
}
